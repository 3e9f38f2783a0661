package mount

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/mount/internal/check"
)

// genericOptions are those that mount(8) keeps to itself or turns into flags: no filesystem sees them.
var genericOptions = strings.Fields(`defaults ro rw auto noauto nofail _netdev comment helper uhelper
	user nouser users nousers owner noowner group nogroup exec noexec suid nosuid dev nodev
	atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime
	sync async dirsync mand nomand silent loud iversion noiversion symfollow nosymfollow
	shared rshared slave rslave private rprivate unbindable runbindable loop offset sizelimit
	context fscontext defcontext rootcontext seclabel`)

// placedOption is an option for the filesystem itself, and where the request has it.
type placedOption struct{ text, place string }

func placeOptions(items []string) []placedOption {
	var placed []placedOption
	for i, item := range items {
		parts := check.Split(item)
		for j, option := range parts {
			name, _, _ := strings.Cut(option, "=")
			if slices.Contains(genericOptions, name) || strings.HasPrefix(strings.ToLower(name), "x-") {
				continue
			}
			place := fmt.Sprintf("mountOptions[%d]", i)
			if len(parts) > 1 {
				place = fmt.Sprintf("part %d of %s", j+1, place)
			}
			placed = append(placed, placedOption{text: option, place: place})
		}
	}
	return placed
}

// explainFailure words a failure of mount(8) in one line, and says which option is at fault if one is.
func explainFailure(req MountRequest, target, output string, err error, hide *scrub.List) error {
	output = strings.Replace(output, "mount: "+target+": ", "", 1) // the caller's error names it
	// Hidden first: a value with a run of spaces would not be found afterwards.
	said := oneLine(hide.Text(output))
	if said != "" {
		err = fmt.Errorf("%s (%w)", strings.TrimPrefix(said, "mount: "), err)
	}
	added := min(max(req.Added, 0), len(req.Options))
	options := placeOptions(req.Options[:len(req.Options)-added])
	blamesOption := strings.Contains(output, "option")
	// A helper has options of its own, which the kernel would reject though they are right.
	if len(options) == 0 || hasMountHelper(req.FSType) && !blamesOption {
		return err
	}
	if place, reason := findRejected(req.FSType, options); place != "" {
		return fmt.Errorf("%s: correct or remove %s: %w", reason, place, fs.ErrInvalid)
	}
	if !blamesOption {
		return err
	}
	// Some options are judged only against the disk, and before Linux 5.17 all of ext4's are.
	var places []string
	for _, option := range options {
		places = append(places, option.place)
	}
	return fmt.Errorf("%w; if an option is at fault, it is %s", err, strings.Join(places, " or "))
}

func hasMountHelper(fsType string) bool {
	mainType, _, _ := strings.Cut(fsType, ".")
	_, err := os.Stat("/sbin/mount." + mainType)
	return err == nil
}

// findRejected has the kernel parse the options, which mounts nothing, and returns the first that
// it rejects, with its reason. Through mount(2), that reason goes to the kernel's log alone.
func findRejected(fsType string, options []placedOption) (place, reason string) {
	parser, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return "", ""
	}
	defer closeFD(parser)
	for _, option := range options {
		name, value, hasValue := strings.Cut(option.text, "=")
		if hasValue {
			err = unix.FsconfigSetString(parser, name, strings.Trim(value, `"`))
		} else {
			err = unix.FsconfigSetFlag(parser, name)
		}
		logged := lastLoggedError(parser)
		tooLongToAsk := len(name) >= maxFsconfigText || len(value) >= maxFsconfigText
		if isAny(err, unix.EINVAL, unix.ERANGE) && !tooLongToAsk {
			return option.place, cmp.Or(logged, fsType+" rejects an option")
		}
	}
	return "", ""
}

// maxFsconfigText is the size of the buffer that fsconfig(2) copies a name or a value into.
const maxFsconfigText = 256

// lastLoggedError empties the log of a filesystem context.
func lastLoggedError(parser int) string {
	var last string
	buf := make([]byte, 1024)
	for {
		n, err := unix.Read(parser, buf)
		if err != nil || n == 0 {
			return last
		}
		if text, isError := strings.CutPrefix(string(buf[:n]), "e "); isError {
			last = oneLine(text)
		}
	}
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
