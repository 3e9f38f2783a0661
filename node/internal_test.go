package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

func TestShellWordsSurviveBash(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		mounttest.Skip(t, "bash is not installed")
	}
	pieces := append(strings.Split("ab7 '\"\\$`!*?~#;&|<>(){}[]=-\n\r\t\x1b\x7fé\u0085\u00a0\u202e\ufffd😀\U0010ffff", ""), "\xff", "$HOME")
	words, random := append([]string{""}, pieces...), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var word string
		for range 2 + random.IntN(5) {
			word += pieces[random.IntN(len(pieces))]
		}
		words = append(words, word)
	}
	script := `printf '%s\0'`
	for _, word := range words {
		script += " " + shell(word)
	}
	assert.True(t, utf8.ValidString(script) && !strings.ContainsFunc(script, func(r rune) bool { return !unicode.IsPrint(r) }))
	for _, locale := range []string{"C", "C.UTF-8"} {
		cmd := exec.CommandContext(t.Context(), "bash", "--norc")
		cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{"LC_ALL=" + locale}, strings.NewReader(script)
		out, err := cmd.Output()
		require.NoError(t, err)
		got := strings.Split(string(out), "\x00")
		require.Len(t, got, len(words)+1)
		for i, word := range words {
			require.Equal(t, word, got[i], locale)
		}
	}
}

func TestAdviceWorksAsPasted(t *testing.T) {
	c := &call{n: &Node{cfg: Config{Config: manager.Config{Root: DefaultRoot}}}}
	stuck := manager.HolderStatus{Workload: "-w", Name: "a b", State: manager.StateReleasing, Stuck: true}
	assert.Equal(t, "volkit release --force -- -w 'a b'", c.nextForVolume(manager.VolumeStatus{State: stuck.State, Holders: []manager.HolderStatus{stuck}}))
	assert.Equal(t, "volkit snapshot delete --force s", c.nextForAsset(manager.Asset{Kind: manager.KindSnapshot, Name: "s", Stuck: true}))
}

func TestEveryCauseAndVerdictSurvivesTheWire(t *testing.T) {
	sentinels := []error{
		volume.ErrInvalid, volume.ErrNotFound, volume.ErrConflict, volume.ErrExhausted, volume.ErrUnavailable, volume.ErrPending, errors.ErrUnsupported,
		manager.ErrLocked, manager.ErrClosed, manager.ErrDamaged, manager.ErrNeedsRebuild, ErrNeedsSize, manager.ErrVersion, manager.ErrNotMounted, manager.ErrStillMounted, manager.ErrForeignMount,
		registry.ErrNoPluginMatched, registry.ErrDuplicatePlugin, registry.ErrMultiplePluginsMatched, capability.ErrUnknownClass, capability.ErrUnknownFeature, capability.ErrUnreachable,
	}
	for i, cause := range sentinels {
		sent := &volume.Error{Op: "try", Err: fmt.Errorf("why: %w", cause), NoEffect: i&1 == 0, Permanent: i&2 == 0}
		described, _ := describe(sent)
		data, err := json.Marshal(described)
		require.NoError(t, err)
		var received wireError
		require.NoError(t, json.Unmarshal(data, &received))
		got := received.restore()
		assert.EqualError(t, got, sent.Error())
		assert.Equal(t, []bool{!sent.NoEffect, !sent.Permanent}, []bool{volume.MayHaveHappened(got), volume.Retryable(got)})
		for _, other := range sentinels {
			assert.Equal(t, errors.Is(sent, other), errors.Is(got, other), "%v is %v", cause, other)
		}
	}
}

func TestAMarkThatWasNeverWrittenProvesNothing(t *testing.T) {
	err := shows(manager.Mount{Path: filepath.Join(t.TempDir(), "empty")}, "", "the data is gone")
	assert.IsType(t, unseenError(""), err)
}
