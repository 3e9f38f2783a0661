package view

import (
	"context"
	"path"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
)

// maxLinks is the kernel's limit for the symlinks in one path.
const maxLinks = 40

// FindSubPath says what a view of subPath beneath target would show if it were bound now. It refuses a symlink
// that leads out, as Bind does. It only compares: what keeps a workload inside its volume is Bind's own walk.
func FindSubPath(ctx context.Context, mounter mount.Mounter, target, subPath string) (mount.Info, error) {
	walked := "."
	rest := strings.Split(subPath, "/")
	var info mount.Info
	for links := 0; len(rest) > 0; {
		next := path.Join(walked, rest[0])
		rest = rest[1:]
		if !filepath.IsLocal(next) {
			return info, errLeadsOut(subPath)
		}
		var err error
		info, err = mounter.Inspect(ctx, filepath.Join(target, filepath.FromSlash(next)))
		if err != nil || info.Kind == mount.Missing {
			return info, verdict.NoEffect(err)
		}
		if info.Kind != mount.Symlink {
			walked = next
			continue
		}
		links++
		if path.IsAbs(info.Link) || links > maxLinks {
			return info, errLeadsOut(subPath)
		}
		rest = append(strings.Split(info.Link, "/"), rest...)
	}
	return info, nil
}

func errLeadsOut(subPath string) error {
	return verdict.Invalidf("a symlink in sub-path %q leads out of the volume, or in a circle: make it relative and keep it inside", subPath)
}
