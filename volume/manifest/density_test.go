package manifest

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/volkit/volkit/volume"
)

func filled(head, item, tail string) string {
	return head + strings.Repeat(item, (2<<20)/len(item)) + tail
}

func TestDenseFilesAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	for name, text := range map[string]string{
		"flow list":         filled("data: [", "1,", "1]"),
		"flow map":          filled("data: {", "a,", "a}"),
		"flow pairs":        filled("data: [", "a: ,", "]"),
		"block list":        filled("data:\n", "-\n", ""),
		"nested lists":      filled("data:\n", "- - - - 1\n", ""),
		"block map":         filled("", "a:\n", ""),
		"explicit keys":     filled("", "?\n", ""),
		"other line breaks": filled("# ", "\u0085-", ""),
		"comments":          filled("", "#\n", ""),
		"documents":         filled("", "---\n", ""),
		"JSON":              filled(`{"data":[`, "0,", "0]}"),
		"JSON stream":       filled("", "{}", ""),
		"aliases":           filled("a: &a 1\nb: [", "*a,", "]"),
		"UTF-16":            utf16Text(binary.LittleEndian, filled("data: [", "1,", "1]")),
		"after a quote":     filled("a: it\n \"is\nb: [", "1,", "1]"),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse(text)
		runtime.ReadMemStats(&after)
		require.ErrorIs(t, err, volume.ErrInvalid, name)
		assert.ErrorContains(t, err, "denser than the limit of 250000 values", name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16*len(text)), name)
	}
}

func TestDensityCountsAllFilesAndBareJSONValues(t *testing.T) {
	small := File{"f", []byte("kind: ConfigMap\ndata: [" + strings.Repeat("1,", 50_000) + "]")}
	_, err := Parse(small)
	require.NoError(t, err)
	_, err = Parse(slices.Repeat([]File{small}, 10)...)
	assert.ErrorContains(t, err, "denser than the limit")
	_, err = parse("{} null [" + strings.Repeat("1,", 400_000) + "1]")
	assert.ErrorContains(t, err, "denser than the limit")
}

func TestPunctuationInTextIsNotCounted(t *testing.T) {
	const head = "kind: ConfigMap\ndata:\n  a: "
	for _, text := range []string{
		filled(head+"|\n", "    - [1,2,3,4]\n\n", "  b: c"),
		filled(head+`"`, `[\",1,`, `"`),
		filled(head+"'", "['',1,", "'"),
		filled(head, "1,", "\n"),
		filled(head+"b # ", "[1,", "\n"),
	} {
		assert.Less(t, countValues(text, math.MaxInt), 20, "%.50q", text)
	}
}

func TestRealFilesAreFarFromTheDensityLimit(t *testing.T) {
	files, err := Gather(nil, fixtures)
	require.NoError(t, err)
	values, size := 0, 0
	for _, file := range files {
		values += countValues(string(file.Data), math.MaxInt)
		size += len(file.Data)
	}
	assert.Less(t, values, size/bytesPerValue, "no number of such files may reach it")
}

func nodes(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += nodes(child)
	}
	return count
}

func TestTheCountIsNeverBelowTheLibrarys(t *testing.T) {
	pieces := []string{
		"\n", "\n", "\n ", "\n  ", "\n   ", " ", "\t", "a", "b: ", "b:", ": ", ":", "- ", "-", "? ", "?", "[", "]", "{", "}", ",", `"`, "'", `\`, " #", "#",
		"|", ">-", "|1", "&x ", "&x", "*x", "!t ", "!", "\n---\n", "--- ", "\n...\n", "\u2028", "é", "%", "[1,1,1,1,1,1,1,1]", "\nk: [1,1,1,1,1,1,1,1]",
	}
	random := rand.New(rand.NewPCG(1, 2))
	valid := 0
	for range 60_000 {
		var text strings.Builder
		for range 1 + random.IntN(12) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		built := 0
		decoder := yaml.NewDecoder(strings.NewReader(text.String()))
		for {
			var doc yaml.Node
			if decoder.Decode(&doc) != nil {
				break
			}
			built += nodes(&doc)
		}
		valid += min(built, 1)
		require.GreaterOrEqual(t, countValues(text.String(), math.MaxInt), built, "%q", text.String())
	}
	assert.Greater(t, valid, 10_000)
}

// fuse is a context that ends once it has been asked often enough.
type fuse struct {
	context.Context
	left int
}

func (f *fuse) Err() error {
	f.left--
	if f.left < 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestParsingStopsInsideADocument(t *testing.T) {
	for _, form := range []string{"kind: ConfigMap\ndata: [%s1]", `{"kind": "ConfigMap", "data": [%s1]}`} {
		file := File{"f", fmt.Appendf(nil, form, strings.Repeat("1,", 50_000))}
		_, err := ParseContext(&fuse{t.Context(), 50}, file)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, volume.ErrInvalid)
		assert.False(t, volume.MayHaveHappened(err))
	}
}
