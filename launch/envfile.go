package launch

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/volkit/volkit/internal/verdict"
)

const maxEnvFile = 128 << 10

var assignment = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_][A-Za-z0-9_.-]*)\s*=\s*([^\x00]*)$`)

// readEnvFile returns KEY=VALUE for each line of a file, or nothing for "". A value is taken as it stands, but for
// quotes around the whole of it: the libraries for such files expand "$" or cut at "#", which would spoil a password in silence.
// No error quotes the file.
func readEnvFile(path string) ([]string, error) {
	if path == "" {
		return nil, nil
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

func parseLine(line string) (entry, whyNot string) {
	parts := assignment.FindStringSubmatch(line)
	if parts == nil {
		return "", "write KEY=VALUE, on one line, in UTF-8"
	}
	key, value := parts[1], parts[2]
	quoted := strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'")
	switch {
	case quoted && (len(value) < 2 || value[len(value)-1] != value[0]):
		return "", "the value's quote must close at the end of the line"
	case quoted:
		value = value[1 : len(value)-1]
	case strings.Contains(value, " #") || strings.Contains(value, "\t#"):
		return "", "put a comment on a line of its own, or quote a value that has a #"
	}
	return key + "=" + value, ""
}
