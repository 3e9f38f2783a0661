package convert

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/volkit/volkit/volume/manifest"
)

// rawInJSON matches what JSON leaves unescaped, but a YAML parser refuses or takes for a line break.
var rawInJSON = regexp.MustCompile(`[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]`)

// Parse reads one object, with its apiVersion and kind set, by the rules of package manifest.
func Parse(object any) (*manifest.Set, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	data = rawInJSON.ReplaceAllFunc(data, func(c []byte) []byte { return fmt.Appendf(nil, `\u%04x`, []rune(string(c))[0]) })
	set, err := manifest.Parse(manifest.File{Name: "object", Data: data})
	return set, Unplaced(err)
}

// Unplaced drops the file and line, which mean nothing in a cluster, from an error of Parse's set.
func Unplaced(err error) error {
	if err == nil {
		return nil
	}
	return unplacedError{err}
}

type unplacedError struct{ error }

func (e unplacedError) Error() string { return strings.Replace(e.error.Error(), "object:1: ", "", 1) }
func (e unplacedError) Unwrap() error { return e.error }
