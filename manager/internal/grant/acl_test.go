package grant

import (
	"io/fs"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

func TestAGrantChangesNothingForOthersAndComesOffWhole(t *testing.T) {
	owner := mount.Owner{UID: 1, GID: 1}
	others := []record.User{{UID: 1, GID: 1}, {UID: 2, GID: 1}, {UID: 2, GID: 2}}
	for mode := range fs.FileMode(0o1000) {
		plain := fromMode(mode)
		granted := slices.Clone(plain).withSearch(999).withSearch(998).withoutSearch(998)
		assert.True(t, granted.letsSearch(owner, record.User{UID: 999, GID: 1}), mode)
		for _, other := range others {
			assert.Equal(t, plain.letsSearch(owner, other), granted.letsSearch(owner, other), mode)
		}
		assert.Equal(t, plain, granted.withoutSearch(999), mode)
	}
}

func TestTheOperatorsEntriesAreKeptAndNotWidened(t *testing.T) {
	masked := acl{{tagOwner, 7, noID}, {tagUser, 5, 50}, {tagOwningGroup, 5, noID}, {tagMask, 0, noID}, {tagOther, 0, noID}}
	granted := masked.withSearch(999)
	assert.False(t, granted.letsSearch(mount.Owner{}, record.User{UID: 50, GID: 50}))
	assert.False(t, granted.letsSearch(mount.Owner{}, record.User{UID: 51, GID: 0}))
	assert.NotNil(t, granted.withSearch(50).withoutSearch(50).find(tagUser, 50))
}
