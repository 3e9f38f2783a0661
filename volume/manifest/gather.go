package manifest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/volkit/volkit/volume"
)

// MaxSize bounds the bytes of all the files of one call together, and apart from that, what their aliases add.
const MaxSize = 16 << 20

// File is YAML or JSON text. It may hold secrets.
type File struct {
	// Name is what errors call it.
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// Gather reads files, folders and, for the path "-", stdin. Of a folder it takes, in the order of their names,
// the files that end in .yaml, .yml or .json and do not start with a dot. It follows symlinks and enters no subfolder.
func Gather(stdin io.Reader, paths ...string) ([]File, error) {
	var files []File
	room := MaxSize
	for _, path := range paths {
		names, err := expand(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file, err := readFile(stdin, name, room+1)
			if err != nil {
				return nil, err
			}
			if room -= len(file.Data); room < 0 {
				return nil, tooLarge(file.Name)
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func tooLarge(name string) error {
	return &inputError{file: name, text: fmt.Sprintf("the manifests together pass the limit of %d MiB: leave out those that are not about storage", MaxSize>>20)}
}

func expand(path string) ([]string, error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil // opening it tells what is wrong, if anything
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		ext := strings.ToLower(filepath.Ext(entry.Name()))
		if strings.HasPrefix(entry.Name(), ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, ext) {
			continue
		}
		name := filepath.Join(path, entry.Name())
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
			names = append(names, name)
		}
	}
	return names, nil
}

func readFile(from io.Reader, name string, limit int) (File, error) {
	switch {
	case name != "-":
		f, err := os.Open(name)
		if err != nil {
			return File{}, err
		}
		defer func() { _ = f.Close() }()
		from = f
	case from == nil:
		return File{}, fmt.Errorf(`%w: there is no standard input to read for "-": name a file`, volume.ErrInvalid)
	default:
		name = "stdin"
	}
	data, err := io.ReadAll(io.LimitReader(from, int64(limit)))
	return File{Name: name, Data: data}, err
}
