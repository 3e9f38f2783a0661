package mount

import "github.com/volkit/volkit/mount/internal/check"

// SplitOptions returns one mount option per item, for code that looks for one among them.
// As in fstab, an item may join several with commas, and double quotes protect a comma in
// a value. Space around an option is dropped, and so are empty options.
func SplitOptions(items []string) []string { return check.Split(items...) }
