package limit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/internal/limit"
)

func TestTextsAreBoundedTogetherOrEach(t *testing.T) {
	assert.NoError(t, limit.Text("name", 4, "ab", "é"))
	assert.EqualError(t, limit.Text("name", 4, "abc", "de"), "the limit for the name is 4 bytes")
	assert.Error(t, limit.Text("name", 2, "", "", ""))
	assert.NoError(t, limit.Each("name", 4, "abc", "de"))
	for _, bad := range []string{"a\x00", "\xff", "abcde"} {
		assert.Error(t, limit.Each("name", 4, "ok", bad), bad)
	}
}
