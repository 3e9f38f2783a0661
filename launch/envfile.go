package launch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
)

const maxEnvFile = 128 << 10

var assignment = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_][A-Za-z0-9_.-]*)\s*=([^\x00]*)$`)

// readEnvFile returns KEY=VALUE for each line of a file, or nothing for "". A value is taken as it stands, but for
// quotes around the whole of it: the libraries for such files expand "$" or cut at "#", which would spoil a password in silence.
// No error quotes the file.
func readEnvFile(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	if err := checkLasting(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the environment file: %w", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxEnvFile+1))
	if err != nil {
		return nil, fmt.Errorf("the environment file: %w", err)
	}
	if len(data) > maxEnvFile {
		return nil, verdict.Invalidf("the limit for an environment file is %d bytes, and %s has more", maxEnvFile, path)
	}
	var environment []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		entry, why := parseLine(line)
		if why != "" {
			return nil, verdict.Invalidf("%s, line %d: %s", path, i+1, why)
		}
		environment = append(environment, entry)
	}
	return environment, nil
}

// checkLasting refuses what a later process could not read again. It opens nothing, as that waits for the writer of a pipe.
func checkLasting(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("the environment file: %w", err)
	}
	if !info.Mode().IsRegular() || leadsIntoProcess(path) {
		return verdict.Invalidf("the environment file is read at each start, and %s is no regular file that will still be there: save the variables in one", path)
	}
	return nil
}

// leadsIntoProcess reports whether a path means something else to each process, as /dev/stdin does even if that is a regular file.
// It follows one link at a time, since the last would lead out again, to that file.
func leadsIntoProcess(path string) bool {
	const maxLinks = 40
	isProcess := func(path string) bool { return paths.Within(path, "/proc") || paths.Within(path, "/dev/fd") }
	for range maxLinks {
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if isProcess(path) || err == nil && isProcess(dir) {
			return true
		}
		path, err = os.Readlink(path)
		if err != nil {
			return false
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
	}
	return false
}

func parseLine(line string) (entry, whyNot string) {
	parts := assignment.FindStringSubmatch(line)
	if parts == nil {
		return "", "write KEY=VALUE, on one line, in UTF-8"
	}
	key, written := parts[1], parts[2]
	value := strings.TrimLeft(written, " \t\f")
	quoted := strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'")
	switch {
	case quoted && (strings.Count(value, value[:1]) != 2 || !strings.HasSuffix(value, value[:1])):
		return "", "the value's quote must close at the end of the line, and no sooner: put a comment on a line of its own, or use the other kind of quote"
	case quoted:
		value = value[1 : len(value)-1]
	case strings.Contains(written, " #") || strings.Contains(written, "\t#"):
		return "", "put a comment on a line of its own, or quote a value that has a #"
	}
	return key + "=" + value, ""
}
