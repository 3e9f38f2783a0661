package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	serveIfDriver()
	mounttest.Main(m)
}

// The figures of so small a run mean nothing, but each work still checks the calls that the driver got.
func TestEveryWorkRuns(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(options{dir: mounttest.Kernel(t).Dir(), rounds: 1, shrink: 100}, &out))
	for _, w := range works {
		assert.Contains(t, out.String(), "| "+w.name)
	}
}
