package builtin

import (
	"context"
	"net/url"
	"runtime"
	"strings"

	"codeberg.org/readeck/go-readability/v2"
	htmltomarkdown "github.com/JohannesKaufmann/html-to-markdown/v2"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"golang.org/x/net/html"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/fairqueue"
)

// conversionSlots limits concurrent conversions, since they are CPU-bound and cannot be interrupted.
var conversionSlots = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))

// conversionQueue limits the conversions of one account that wait for a slot, so that it cannot starve the others.
var conversionQueue = &fairqueue.Queue{Capacity: 4096, Window: cap(conversionSlots)}

// convertToMarkdown converts a page's main article, or the whole page if none is detected.
func convertToMarkdown(ctx context.Context, account, page string, pageURL *url.URL) (string, error) {
	ticket, err := conversionQueue.Enqueue(account)
	if err != nil {
		return "", err
	}
	defer ticket.Release()
	if err := ticket.Wait(ctx, 1); err != nil {
		return "", err
	}
	select {
	case conversionSlots <- struct{}{}:
		defer func() { <-conversionSlots }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	document, err := html.Parse(strings.NewReader(page))
	if err != nil {
		return "", api.NewToolError("unsupported_content_type", "the page's HTML cannot be read: %v", err)
	}
	budget := maxConversionCost
	pruneTree(document, 0, &budget)
	title := ""
	if article, err := readability.FromDocument(document, pageURL); err == nil && article.Node != nil {
		document, title = article.Node, article.Title()
	}
	text, err := htmltomarkdown.ConvertNode(document, converter.WithDomain(pageURL.String()))
	if title != "" {
		title = "# " + title + "\n\n"
	}
	return title + string(text), err
}

// The cost of extracting and converting an article is a constant per node, plus the node's size times its depth. Nodes
// past maxConversionCost or maxDepth are removed.
const (
	maxConversionCost = 20_000_000
	nodeCost          = 300
	maxDepth          = 64
)

// pruneTree enforces the cost budget, and removes comments and skippedElements.
func pruneTree(node *html.Node, depth int, budget *int) {
	for child := node.FirstChild; child != nil; {
		next := child.NextSibling
		isSkipped := depth == maxDepth || child.Type == html.CommentNode || child.Type == html.ElementNode && skippedElements[child.Data]
		if !isSkipped {
			*budget -= nodeCost + depth*(depth/2+len(child.Data))
		}
		if isSkipped || *budget < 0 {
			node.RemoveChild(child)
		} else {
			pruneTree(child, depth+1, budget)
		}
		child = next
	}
}

var skippedElements = map[string]bool{"script": true, "style": true, "svg": true, "img": true, "template": true}
