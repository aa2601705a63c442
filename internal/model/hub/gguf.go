package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var shardSuffixPattern = regexp.MustCompile(`-\d{5}-of-(\d{5})\.gguf$`)

// FetchGGUF returns the path of a GGUF file. source is a path, or owner/name:QUANT. It downloads
// the file if necessary, or every shard of a split model, of which it returns the first.
func (c *Client) FetchGGUF(ctx context.Context, source string) (string, error) {
	if isGGUFFile(source) {
		_, err := os.Stat(source)
		return source, err
	}
	name, quantization, _ := strings.Cut(source, ":")
	s, err := c.Open(ctx, name)
	if err != nil {
		return "", err
	}
	files, err := selectGGUF(s.listLocalFiles(), quantization)
	if err != nil && s.repo != nil && !c.isOffline {
		var remoteFiles []string
		remoteFiles, err = runWithRetries(ctx, c, s.repo.fetchFileList)
		if err == nil {
			files, err = selectGGUF(remoteFiles, quantization)
		}
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	for i, file := range files {
		files[i], err = s.ensureFile(ctx, file)
		if err != nil {
			return "", err
		}
	}
	return files[0], nil
}

func isGGUFFile(source string) bool { return strings.EqualFold(path.Ext(source), ".gguf") }

// selectGGUF returns the files of one quantization. If several names end in it,
// it selects the shortest, so that Q4_K_M does not match UD-Q4_K_M.
func selectGGUF(files []string, quantization string) ([]string, error) {
	suffixPattern := regexp.MustCompile(`(?i)(^|[-._])` + regexp.QuoteMeta(quantization) + `$`)
	var selectedFile, selectedStem string
	var stems []string
	for _, file := range files {
		stem := strings.TrimSuffix(path.Base(shardSuffixPattern.ReplaceAllString(file, "")), ".gguf")
		if path.Ext(file) != ".gguf" || strings.Contains(stem, "mmproj") {
			continue
		}
		stems = append(stems, stem)
		if suffixPattern.MatchString(stem) && (selectedFile == "" || len(stem) < len(selectedStem)) {
			selectedFile, selectedStem = file, stem
		}
	}
	match := shardSuffixPattern.FindStringSubmatch(selectedFile)
	switch {
	case len(stems) == 0:
		return nil, errors.New("the model has no GGUF files")
	case selectedFile == "":
		return nil, fmt.Errorf("no GGUF file's name ends in %s; the model has %s", quantization, strings.Join(slices.Compact(stems), ", "))
	case match == nil:
		return []string{selectedFile}, nil
	}
	shardCount, _ := strconv.Atoi(match[1]) // the pattern matched five digits
	shards := make([]string, max(1, shardCount))
	for i := range shards {
		shards[i] = fmt.Sprintf("%s-%05d-of-%s.gguf", strings.TrimSuffix(selectedFile, match[0]), i+1, match[1])
	}
	return shards, nil
}
