//go:build lab && linux

package power

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"
)

// event is what an entry of the journal says of its step.
type event string

const (
	begun event = "begun"
	// acknowledged is written once the operation has returned success, so from then on it must survive.
	acknowledged event = "acknowledged"
	// dropped says that the boot after a cut found the step not taken, and left it so.
	dropped event = "dropped"
)

// entry is one line of the journal, which lies on the host, where no cut reaches it.
type entry struct {
	Event event
	Step  step
	Agent bool
	// Took is how long the step took, if no cut came in between.
	Took time.Duration `json:",omitempty"`
	// CutAfter asks the host to cut the power this long after it sees the entry.
	CutAfter time.Duration `json:",omitempty"`
}

// readJournal ignores a last line that is still being written.
func readJournal(path string) ([]entry, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var entries []entry
	for line := range bytes.Lines(data) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func appendToJournal(path string, e entry) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(e), file.Close())
}
