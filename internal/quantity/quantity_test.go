package quantity

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"1": 1, "010": 10, "1k": 1000, "1Ki": 1024, "1.5Gi": 3 << 29, ".5Mi": 1 << 19, "5.G": 5e9, "+2T": 2e12, "1Gi": 1 << 30,
		"1e3": 1000, "1E3": 1000, "1E": 1e18, "1.2Gi": 1288490189, "1288490188800m": 1288490189, "9223372036854775807": math.MaxInt64,
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestSlipsGetTheirMend(t *testing.T) {
	for text, want := range map[string]string{
		"1GB": "1Gi (powers of 1024) or 1G ", "1K": "1Ki (powers of 1024) or 1k ", "1gi": "write 1Gi", "2GiB": "write 2Gi", "1 Gi": "write 1Gi",
		"100m": "100Mi or 100M", "0": "above zero", "0Gi": "above zero", "-1": "above zero", "1.5": "add a unit", "8Ei": "below 8Ei",
		"1e99": "below 8Ei", "1e999999": "not a size", "": "not a size", "1,5Gi": "not a size", "0x10": "above zero", "1/2": "not a size",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0", 1001: "1001", 1 << 30: "1Gi", 3 << 29: "1536Mi", 5e8: "500M", 1e12: "1T"} {
		assert.Equal(t, want, Format(bytes))
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1Gi", "1.5e3", "100m", "1 GB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := Parse(text); err == nil {
			again, err := Parse(Format(size))
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}
