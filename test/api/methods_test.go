package api

import (
	"go/ast"
	"go/types"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// maxMethods is about what the largest types of database/sql and its like have.
const maxMethods = 65

func TestNoTypeHasTooManyJobs(t *testing.T) {
	counts := map[string]int{}
	for dir, files := range sources(t) {
		for _, file := range files {
			for _, decl := range file.Decls {
				if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil {
					receiver := strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*")
					counts[dir+"."+receiver]++
				}
			}
		}
	}
	assert.NotZero(t, counts["manager.Manager"])
	for name, count := range counts {
		assert.LessOrEqual(t, count, maxMethods, "%s has too many methods: give one of its jobs a type of its own", name)
	}
}
