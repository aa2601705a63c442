package hub

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A remoteFile is the hub's metadata for one file.
type remoteFile struct {
	name, commit string
	hash         string // SHA-256 for a file in Git LFS, and otherwise its Git blob ID
	size         int64
	isAbsent     bool // the hub confirmed that the commit has no such file
}

var contentHashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

const (
	maxRedirects     = 10
	maxFileListBytes = 64 << 20
)

var httpClient = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
	// net/http would forward the token to subdomains, such as the hub's CDN.
	if firstURL := via[0].URL; next.URL.Host != firstURL.Host || next.URL.Scheme != firstURL.Scheme {
		next.Header.Del("Authorization")
	}
	switch {
	case next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "":
		return http.ErrUseLastResponse // the CDN's ETag is not the file's hash
	case len(via) == maxRedirects:
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	default:
		return nil
	}
}}

func (r *repository) getFileRoute(revision, name string) string {
	return "/" + r.name + "/resolve/" + url.PathEscape(revision) + (&url.URL{Path: "/" + name}).EscapedPath()
}

// sendRequest returns a response of any status. byteRange is the Range header, if it is not empty.
func (r *repository) sendRequest(ctx context.Context, method, route, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.endpoint+route, nil)
	if err != nil {
		return nil, fmt.Errorf("HF_ENDPOINT: %w", err)
	}
	request.Header.Set("User-Agent", "llamada")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges must count uncompressed bytes
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the hub cannot be reached for %s; check the network, or set HF_ENDPOINT to a mirror: %w", r.name, err)
	}
	return response, nil
}

// getFirstHeader returns the first value of the named header along response's redirect chain.
func getFirstHeader(response *http.Response, name string) string {
	if previous := response.Request.Response; previous != nil {
		return cmp.Or(getFirstHeader(previous, name), response.Header.Get(name))
	}
	return response.Header.Get(name)
}

// fetchMetadata returns a file's metadata, with retries. The commit may be set even if the file is missing.
func (r *repository) fetchMetadata(ctx context.Context, revision, name string) (remoteFile, error) {
	return runWithRetries(ctx, r.Client, func(ctx context.Context) (remoteFile, error) { return r.fetchMetadataOnce(ctx, revision, name) })
}

func (r *repository) fetchMetadataOnce(ctx context.Context, revision, name string) (remoteFile, error) {
	response, err := r.sendRequest(ctx, http.MethodHead, r.getFileRoute(revision, name), "")
	if err != nil {
		return remoteFile{}, err
	}
	defer response.Body.Close()
	file := remoteFile{name: name, commit: getFirstHeader(response, "X-Repo-Commit")}
	if response.StatusCode >= http.StatusBadRequest {
		// A mirror may send a 404 with no headers, also for a wrong commit.
		file.isAbsent = file.commit != "" || r.hasSnapshot()
		return file, r.newResponseError(response, revision, name)
	}
	etag := cmp.Or(getFirstHeader(response, "X-Linked-Etag"), response.Header.Get("Etag"))
	file.hash = strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)
	file.size, err = strconv.ParseInt(cmp.Or(getFirstHeader(response, "X-Linked-Size"), response.Header.Get("Content-Length")), 10, 64)
	if err != nil || file.size < 0 || !contentHashPattern.MatchString(file.hash) {
		return file, fmt.Errorf("%s sent no hash or size for %s, so it cannot be verified; check HF_ENDPOINT", r.endpoint, name)
	}
	return file, nil
}

// fetchFileList returns the names of the commit's files.
func (r *repository) fetchFileList(ctx context.Context) ([]string, error) {
	response, err := r.sendRequest(ctx, http.MethodGet, "/api/models/"+r.name+"/revision/"+r.commit, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, r.newResponseError(response, r.commit, "file list")
	}
	var model struct {
		Files []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	if err := json.UnmarshalRead(io.LimitReader(response.Body, maxFileListBytes), &model); err != nil {
		return nil, fmt.Errorf("decoding the hub's file list: %w", err)
	}
	names := make([]string, len(model.Files))
	for i, file := range model.Files {
		names[i] = file.Name
	}
	return names, nil
}

// newResponseError returns the error for a response with an error status.
func (r *repository) newResponseError(response *http.Response, revision, name string) error {
	switch code := response.Header.Get("X-Error-Code"); {
	case code == "GatedRepo" || response.StatusCode == http.StatusForbidden:
		return fmt.Errorf("access to %s was denied (%s); check the spelling, and if the model is gated, "+
			"accept its terms at %s/%s and set HF_TOKEN to a token with read access", r.name, response.Status, r.endpoint, r.name)
	case code == "RevisionNotFound":
		return fmt.Errorf("%s has no revision %s", r.name, revision)
	case code == "RepoNotFound" || response.StatusCode == http.StatusUnauthorized:
		return r.newNotFoundError()
	case response.StatusCode == http.StatusNotFound:
		return r.newMissingFileError(name)
	default:
		err := fmt.Errorf("%s returned %s for %s of %s; try again later", r.endpoint, response.Status, name, r.name)
		return markIfTransient(response, err)
	}
}

func (r *repository) newNotFoundError() error {
	hint := "if it is private, set HF_TOKEN"
	if r.token != "" {
		hint = "check that HF_TOKEN, or the saved token, is valid and has read access"
	}
	return fmt.Errorf("%s is not a local directory, and %s has no such model; check the spelling, and %s", r.name, r.endpoint, hint)
}

func (r *repository) newMissingFileError(name string) error {
	if strings.HasSuffix(strings.ToUpper(r.name), "GGUF") {
		return missingFileError(r.name + " has no " + name + "; specify a quantization, as in " + r.name + ":Q4_K_M")
	}
	return missingFileError(r.name + " has no " + name)
}
