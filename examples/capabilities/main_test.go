package main

import (
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
)

func TestButtons(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	var out strings.Builder
	require.NoError(t, run(&out, nil))
	assert.Regexp(t, `archive\n.*\n +expand +disabled: .*allowVolumeExpansion.*\n +snapshot +disabled: .*allow-snapshot`, out.String())
	assert.Regexp(t, `remote\n +create +try later: .*disk.example.com`, out.String())
	if runtime.GOOS == "linux" {
		assert.Regexp(t, `standard\n +create +enabled\n +expand +enabled\n +snapshot +enabled\n`, out.String())
	}
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left, "asking changes nothing")
}

func TestMayI(t *testing.T) {
	for question, want := range map[string]error{
		"standard RWO":   nil,
		"archive expand": errors.ErrUnsupported,
		"remote expand":  capability.ErrUnreachable,
		"archiv expand":  capability.ErrUnknownClass,
		"archive shrink": capability.ErrUnknownFeature,
	} {
		assert.ErrorIs(t, run(io.Discard, strings.Fields(question)), want, question)
	}
	assert.ErrorContains(t, run(io.Discard, []string{"archive"}), "usage")
}
