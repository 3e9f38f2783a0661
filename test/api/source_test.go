package api

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// sources returns the files of every package in the repository, for all platforms and without tests, by directory.
func sources(t *testing.T) map[string][]*ast.File {
	const root = "../.."
	packages := map[string][]*ast.File{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		dir := filepath.ToSlash(filepath.Dir(path))[len(root)+1:]
		packages[dir] = append(packages[dir], file)
		return err
	}))
	require.Contains(t, packages, "manager")
	return packages
}

// under reports whether path is one of the trees, or inside it.
func under(path string, trees ...string) bool {
	for _, tree := range trees {
		if strings.HasPrefix(path+"/", tree+"/") {
			return true
		}
	}
	return false
}
