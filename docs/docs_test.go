// Package docs holds the manual, and the tests that keep it true.
package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// read returns the repository's files that have the given extension, by path.
func read(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = strings.ReplaceAll(string(data), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestEachGoBlockIsQuotedFromCompiledCode(t *testing.T) {
	var sources []string
	for _, text := range read(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```")
	for path, text := range read(t, ".md") {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			code := squeeze(block[1])
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) })
			assert.True(t, found, "%s quotes code that no Go file has:\n%s", path, block[1])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	links := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	for path, text := range read(t, ".md") {
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, path)
		}
	}
}
