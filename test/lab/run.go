//go:build lab && linux

package lab

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab/internal/wire"
)

const module = "github.com/volkit/volkit/"

// Result is how a script ended: its Stdout, its Stderr and its exit Status.
type Result = wire.Result

// Try runs a script with "sh -e", as root and with CI=true, until the shell ends. What it starts in the background
// goes on. Scripts may run at the same time. The error says that the guest gave no answer, as after a power cut.
func (g *Guest) Try(script string) (Result, error) {
	var result Result
	err := g.client.Call(wire.Run, script, &result)
	return result, err
}

// Run is Try for a guest that must answer.
func (g *Guest) Run(script string) Result {
	g.t.Helper()
	result, err := g.Try(script)
	require.NoError(g.t, err, script)
	return result
}

// Must is Run for a script that must succeed. It returns the standard output, trimmed of white space.
func (g *Guest) Must(script string) string {
	g.t.Helper()
	result := g.Run(script)
	require.Zero(g.t, result.Status, "%s\n%s%s", script, result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// Await runs a script again and again until it succeeds.
func (g *Guest) Await(script string) {
	g.t.Helper()
	deadline := time.Now().Add(patience)
	for time.Now().Before(deadline) {
		if g.Run(script).Status == 0 {
			return
		}
		time.Sleep(500 * time.Millisecond)
	}
	g.Must(script)
}

// WriteFile writes a file in the guest, and makes its directory. It does not sync.
func (g *Guest) WriteFile(name, text string) {
	g.t.Helper()
	g.Must(fmt.Sprintf("mkdir -p %s; printf %%s %s >%s", Quote(path.Dir(name)), Quote(text), Quote(name)))
}

// Quote makes text one word of a script.
func Quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Build puts a program of this module, such as "examples/agent", on the guest's PATH, and returns its name there.
func (g *Guest) Build(pkg string) string {
	g.t.Helper()
	return g.compile(path.Base(pkg), pkg, "build")
}

// BuildTest is Build for a package's tests: "volume/nfs" becomes nfs.test. They have the tag lab.
func (g *Guest) BuildTest(pkg string) string {
	g.t.Helper()
	return g.compile(path.Base(pkg)+".test", pkg, "test", "-c", "-vet=off")
}

// compile links into a directory that lasts, where the go command finds an earlier result and need not link again.
func (g *Guest) compile(name, pkg string, verb ...string) string {
	g.t.Helper()
	source, err := os.Getwd()
	require.NoError(g.t, err)
	dir := cached(g.t, "programs", source, func(string) {})
	argv := append([]string{"env", "CGO_ENABLED=0", "GOARCH=amd64", "go"}, verb...)
	argv = append(argv, "-tags=lab", "-buildvcs=false", "-o", filepath.Join(dir, name), module+pkg)

	defer lock(g.t, filepath.Join(dir, name))()
	host(g.t, "", argv...)
	host(g.t, dir, "cp", name, g.at("bin"))
	return name
}
