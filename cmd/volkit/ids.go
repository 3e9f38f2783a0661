package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
)

// parseUser reads UID[:GID].
func parseUser(text string) (*manager.User, error) {
	ids, ok := parseIDs(text)
	if !ok || len(ids) > 2 {
		return nil, errors.New(`give UID or UID:GID in numbers, such as 999:999; "id NAME" shows them`)
	}
	user := &manager.User{UID: int64(ids[0])}
	if len(ids) == 2 {
		user.GID = new(int64(ids[1]))
	}
	return user, nil
}

// parseIDMap reads INSIDE:HOST:COUNT.
func parseIDMap(text string) (mount.IDMap, error) {
	ids, ok := parseIDs(text)
	if !ok || len(ids) != 3 || ids[2] == 0 {
		return mount.IDMap{}, errors.New("give INSIDE:HOST:COUNT in numbers, with a COUNT of at least 1, such as 0:100000:65536")
	}
	return mount.IDMap{Inside: ids[0], Host: ids[1], Count: ids[2]}, nil
}

// parseIDs reads one or more numbers between colons.
func parseIDs(text string) (ids []uint32, ok bool) {
	for field := range strings.SplitSeq(text, ":") {
		id, err := strconv.ParseUint(field, 10, 32)
		if err != nil {
			return nil, false
		}
		ids = append(ids, uint32(id))
	}
	return ids, true
}
