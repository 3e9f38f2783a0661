package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goName = regexp.MustCompile(`\b(csi|volume|manager|node|mount|capability|registry|transfer|Config|Request|Spec)\.[A-Z%]|` +
	`\b(set|with|have|call|a|the) (Skip|Ephemeral|Handle|Driver\b|Rebuild|ExpandVolume|Mounter|FSGroupPolicy)`)

// forPrograms begins the messages that only a mistake in a Go program brings about.
var forPrograms = []string{
	"set Config.", "there is nothing to serve", "the driver's name is empty", "secret %q is needed", "%w: a fork needs a Mounter", "the Mounter ", "%w: the Mounter ",
}

func TestNoMessageThatReachesAUserHasAGoName(t *testing.T) {
	messages := 0
	check := func(node ast.Node) {
		literal, ok := node.(*ast.BasicLit)
		if !ok || literal.Kind != token.STRING {
			return
		}
		text, _ := strconv.Unquote(literal.Value)
		if strings.Contains(text, " ") && !slices.ContainsFunc(forPrograms, func(start string) bool { return strings.HasPrefix(text, start) }) {
			messages++
			assert.Empty(t, goName.FindString(text), text)
		}
	}
	for _, tree := range strings.Fields("archive capability cmd csi internal launch manager mount node registry transfer volume") {
		require.NoError(t, filepath.WalkDir(filepath.Join("..", "..", tree), func(path string, _ fs.DirEntry, err error) error {
			forTests := strings.HasSuffix(filepath.Dir(path), "test") || strings.HasSuffix(path, "_test.go")
			if err != nil || forTests || filepath.Ext(path) != ".go" {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				check(node)
			}
			return nil
		}))
	}
	assert.Greater(t, messages, 500)
}
