package llamada_test

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/snippets"
)

const modulePath = "github.com/llamada/llamada"

// A layerMap holds the layer number of each directory that has one, by import path.
type layerMap map[string]int

// readLayers parses the package tree in docs/architecture.md, and checks that each of its directories exists.
func readLayers(t *testing.T) layerMap {
	tree := snippets.ReadPage(t, ".", "docs/architecture.md").Snippets[0].Code
	layers := layerMap{}
	var ancestors []string
	for _, match := range regexp.MustCompile(`(?m)^( *)(\S+)/ *(\d*)`).FindAllStringSubmatch(tree, -1) {
		depth, name, layer := len(match[1])/2, match[2], match[3]
		ancestors = append(ancestors[:depth], name)
		directory := path.Join(ancestors...)
		if _, err := os.Stat(directory); err != nil {
			t.Errorf("docs/architecture.md lists %s: %v", directory, err)
		}
		if layer != "" {
			layers[path.Join(modulePath, directory)] = testutil.Must(strconv.Atoi(layer))
		}
	}
	return layers
}

// findDirectory returns importPath or its nearest ancestor that has a layer, or "". The module's root covers only itself.
func (layers layerMap) findDirectory(importPath string) string {
	for directory := importPath; directory != modulePath || directory == importPath; directory = path.Dir(directory) {
		if _, ok := layers[directory]; ok {
			return directory
		}
	}
	return ""
}

func isTestHelper(importPath string) bool {
	internalPath, isInternal := strings.CutPrefix(importPath, modulePath+"/internal/")
	return isInternal && (strings.HasPrefix(internalPath, "testutil") || strings.HasSuffix(internalPath, "test"))
}

func (layers layerMap) isImportAllowed(importer, imported string) bool {
	if !strings.HasPrefix(imported, modulePath) {
		isStandardLibrary := !strings.Contains(imported, ".")
		return isStandardLibrary || importer != modulePath
	}
	from, to := layers.findDirectory(importer), layers.findDirectory(imported)
	if isTestHelper(imported) {
		return from == modulePath+"/bench" || from == modulePath+"/e2e"
	}
	return from == to || layers[from] > layers[to]
}

func TestImportsFollowLayers(t *testing.T) {
	layers := readLayers(t)
	listing := testutil.Must(exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output())
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		importer := paths[0]
		if isTestHelper(importer) {
			continue
		}
		if layers.findDirectory(importer) == "" {
			t.Errorf("%s has no layer in docs/architecture.md", importer)
			continue
		}
		for _, imported := range paths[1:] {
			if !layers.isImportAllowed(importer, imported) {
				t.Errorf("%s imports %s, which docs/architecture.md does not allow", importer, imported)
			}
		}
	}
}

func TestForbiddenImportsAreDetected(t *testing.T) {
	layers := readLayers(t)
	const internal = modulePath + "/internal/"
	for _, edge := range [][2]string{
		{internal + "engine/local", internal + "pipeline"},
		{internal + "model/token", internal + "model/family"},
		{modulePath + "/agent", internal + "billing/db"},
		{internal + "serve", internal + "testutil/fakeengine"},
		{internal + "billing", internal + "billing/db/dbtest"},
		{modulePath, "github.com/tidwall/gjson"},
	} {
		if layers.isImportAllowed(edge[0], edge[1]) {
			t.Errorf("%s may import %s, expected that to be forbidden", edge[0], edge[1])
		}
	}
}
