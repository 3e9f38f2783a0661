//go:build !linux

package grant

import (
	"errors"
	"fmt"

	"github.com/volkit/volkit/mount"
)

var errNeedsLinux = fmt.Errorf("%w: letting a user in needs Linux", errors.ErrUnsupported)

// readACL shows every directory as open, so that the refusal comes from writeACL and a Revoke has nothing to do.
func readACL(string) (acl, error) { return fromMode(0o755), nil }

func writeACL(string, acl) error { return errNeedsLinux }

func ownerOf(string) (mount.Owner, error) { return mount.Owner{}, nil }
