//go:build lab && linux

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
)

// GoTest is a run of one package's tests in a guest.
type GoTest struct {
	// Package is a path in this module, such as "volume/nfs".
	Package string
	// Run and Skip are as the flags of go test.
	Run, Skip string
	// Env holds settings of the form NAME=value.
	Env []string
}

var (
	passed   = regexp.MustCompile(`(?m)^ *--- PASS: `)
	skipped  = regexp.MustCompile(`(?m)^ *--- SKIP: `)
	progress = regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT) | *--- (PASS|SKIP): ).*\n`)
)

// Test runs a package's tests, where they find the repository's testdata. It fails if any fails, or if none passes.
func (g *Guest) Test(test GoTest) {
	t := g.t
	t.Helper()
	root := strings.TrimSpace(host(t, "", "go", "list", "-m", "-f", "{{.Dir}}"))
	host(t, root, "cp", "-r", "testdata", g.Share())
	words := append([]string{"env"}, test.Env...)
	words = append(words, g.BuildTest(test.Package), "-test.v", "-test.timeout=1h", "-test.run="+test.Run, "-test.skip="+test.Skip)
	for i, word := range words {
		words[i] = Quote(word)
	}
	// The log is on the host, to be watched meanwhile and read if the guest dies.
	result, lost := g.Try(fmt.Sprintf("mkdir -p /src/%[1]s; cp -r /share/testdata /src/; cd /src/%[1]s; %[2]s >/share/test.log 2>&1", test.Package, strings.Join(words, " ")))
	data, err := os.ReadFile(filepath.Join(g.Share(), "test.log"))
	require.NoError(t, err, result.Stderr)
	log := string(data)
	require.NoError(t, lost, log)
	if result.Status != 0 {
		t.Fatalf("exit status %d\n%s%s", result.Status, progress.ReplaceAllString(log, ""), result.Stderr)
	}
	require.Regexp(t, passed, log)
	t.Logf("%d tests and subtests passed, %d skipped", len(passed.FindAllString(log, -1)), len(skipped.FindAllString(log, -1)))
}
