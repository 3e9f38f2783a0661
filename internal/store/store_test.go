package store_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/store"
)

func put(name, value string) store.Change {
	return store.Change{Key: store.Key{Bucket: "b", Name: name}, Value: []byte(value)}
}

func contents(t *testing.T, path string) map[string]string {
	all := map[string]string{}
	s, err := store.Open(path, store.Options{Version: 1, Load: func(c store.Change) { all[c.Name] = string(c.Value) }})
	require.NoError(t, err)
	require.NoError(t, s.Close())
	return all
}

func TestWritesDuringACommitShareTheNext(t *testing.T) {
	path, commits := filepath.Join(t.TempDir(), "db"), 0
	entered, proceed := make(chan bool, 2), make(chan bool)
	s, err := store.Open(path, store.Options{Version: 1, Around: func(commit func() error) error {
		commits++
		entered <- true
		<-proceed
		return commit()
	}})
	require.NoError(t, err)
	ticket := s.Write(put("first", "v"))
	<-entered
	for i := range 100 {
		ticket = s.Write(put(fmt.Sprint(i), "v"))
	}
	close(proceed)
	require.NoError(t, s.Wait(t.Context(), ticket))
	require.NoError(t, s.Close())
	assert.Equal(t, 2, commits)
	assert.Len(t, contents(t, path), 101)
	assert.ErrorIs(t, s.Wait(t.Context(), s.Write(put("late", "v"))), store.ErrClosed)
}

func TestAFailedCommitIsKeptUnlessReplaced(t *testing.T) {
	path, full, failing := filepath.Join(t.TempDir(), "db"), errors.New("full"), make(chan bool)
	s, err := store.Open(path, store.Options{Version: 1, Around: func(commit func() error) error {
		select {
		case <-failing:
			return commit()
		default:
			return full
		}
	}})
	require.NoError(t, err)
	assert.ErrorIs(t, s.Wait(t.Context(), s.Write(put("kept", "old"), put("replaced", "old"), put("deleted", "old"))), full)
	close(failing)
	s.Write(put("replaced", "new"), store.Change{Key: put("deleted", "").Key})
	require.NoError(t, s.Close())
	assert.Equal(t, map[string]string{"kept": "old", "replaced": "new"}, contents(t, path))
}
