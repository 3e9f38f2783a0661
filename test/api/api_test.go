package api

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "add what is newly exported to the listing")

const listing = "api.txt"

// dialOptions is the one signature of package csi that may show a type of gRPC's.
const dialOptions = "csi: func WithDialOptions(...grpc.DialOption) Option"

func TestNothingExportedIsRemovedOrChanged(t *testing.T) {
	var now []string
	for dir, files := range sources(t) {
		if files[0].Name.Name != "main" && !slices.Contains(strings.Split(dir, "/"), "internal") && !under(dir, "examples", "test") {
			for _, line := range exported(files...) {
				now = append(now, dir+": "+line)
			}
		}
	}
	slices.Sort(now)
	text, err := os.ReadFile(listing)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })

	require.Empty(t, without(promised, now), "programs rely on these: keep them as they were")
	if *update {
		require.NoError(t, os.WriteFile(listing, []byte(strings.Join(now, "\n")+"\n"), 0o644))
		return
	}
	assert.Empty(t, without(now, promised), "if these are to be kept for good, run: go test ./test/api -update")

	protobuf := regexp.MustCompile(`\b(pb|proto|grpc|csi)\.\w`)
	for _, line := range without(now, []string{dialOptions}) {
		assert.False(t, strings.HasPrefix(line, "csi:") && protobuf.MatchString(line) || strings.Contains(line, "pb.") && !strings.HasPrefix(line, "csi/csitest:"),
			"only csitest may show CSI's own types: %s", line)
	}
}

func TestTheListingShowsEachKindOfBreak(t *testing.T) {
	list := func(source string) []string {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p;"+source, 0)
		require.NoError(t, err)
		return exported(file)
	}
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int)", "func F(a int64)", true},
		{"func F(a, b int)", "func F(c int, d int)", false},
		{"func (T) M()", "func (*T) M()", true},
		{"type T struct{ A int }", "type T struct{ A, B int; c bool }", false},
		{"type T struct{ A int `json:\"a\"` }", "type T struct{ A int `json:\"b\"` }", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"const (A = iota; B)", "const (A = iota; x; B)", true},
		{`const A = "a"`, `const A = "b"`, true},
		{"var A error", "", true},
	} {
		assert.Equal(t, c.breaks, len(without(list(c.before), list(c.after))) > 0, "%s to %s", c.before, c.after)
	}
}

func without(these, those []string) []string {
	return slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(those, line) })
}

// exported has one line for each thing that a program can rely on.
func exported(files ...*ast.File) (lines []string) {
	for _, file := range files {
		ast.Inspect(file, dropParameterNames)
		for _, decl := range file.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				receiver := ""
				if decl.Recv != nil {
					receiver = types.ExprString(decl.Recv.List[0].Type)
				}
				if decl.Name.IsExported() && (receiver == "" || ast.IsExported(strings.TrimPrefix(receiver, "*"))) {
					lines = append(lines, "func "+strings.TrimPrefix(receiver+"."+decl.Name.Name, ".")+strings.TrimPrefix(types.ExprString(decl.Type), "func"))
				}
			case *ast.GenDecl:
				lines = append(lines, declared(decl)...)
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func dropParameterNames(n ast.Node) bool {
	if f, ok := n.(*ast.FuncType); ok {
		for _, list := range []*ast.FieldList{f.Params, f.Results} {
			if list == nil {
				continue
			}
			var bare []*ast.Field
			for _, field := range list.List {
				bare = append(bare, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(len(field.Names), 1))...)
			}
			list.List = bare
		}
	}
	return true
}

func declared(decl *ast.GenDecl) (lines []string) {
	var last *ast.ValueSpec // constants repeat the one before
	for index, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			if decl.Tok == token.VAR || spec.Values != nil {
				last = spec
			}
			for i, name := range spec.Names {
				line := decl.Tok.String() + " " + name.Name
				if last.Type != nil {
					line += " " + types.ExprString(last.Type)
				}
				if decl.Tok == token.CONST {
					line += " = " + strings.ReplaceAll(types.ExprString(last.Values[i]), "iota", fmt.Sprint(index))
				}
				if name.IsExported() {
					lines = append(lines, line)
				}
			}
		case *ast.TypeSpec:
			if spec.Name.IsExported() {
				lines = append(lines, typeLines(spec)...)
			}
		}
	}
	return lines
}

// typeLines gives a struct a line for each field, as it may grow, and an interface one for all, as it may not.
func typeLines(spec *ast.TypeSpec) []string {
	head := "type " + spec.Name.Name
	if spec.Assign.IsValid() {
		head += " ="
	}
	fields, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{head + " " + types.ExprString(spec.Type)}
	}
	lines := []string{head + " struct"}
	for _, field := range fields.Fields.List {
		rest := types.ExprString(field.Type)
		embedded := rest[strings.LastIndexAny(rest, "*.")+1:]
		if field.Tag != nil {
			rest += " " + field.Tag.Value
		}
		if field.Names == nil && ast.IsExported(embedded) {
			lines = append(lines, "field "+spec.Name.Name+" embeds "+rest)
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, "field "+spec.Name.Name+"."+name.Name+" "+rest)
			}
		}
	}
	return lines
}
