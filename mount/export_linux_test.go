package mount

// Vintages returns Mounters that each take the paths of one generation of kernels.
func Vintages() map[string]Mounter {
	return map[string]Mounter{
		"current": &kernel{},
		"5.15":    &kernel{lacks: featureStatmount},
		"5.4":     &kernel{lacks: featureStatmount | featureMountSetattr | featureStatxMountID | featureOpenat2},
	}
}

// TableReads counts m's readings of the mount table.
func TableReads(m Mounter) int {
	table := &m.(*kernel).table
	table.mu.Lock()
	defer table.mu.Unlock()
	return table.reads
}

// Outstanding counts the calls that have not really returned.
func Outstanding(m Mounter) int {
	c := &m.(*kernel).calls
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.running)
}

// HasStatmount says that the running kernel answers questions about one mount.
func HasStatmount(path string) bool {
	var s sight
	return new(kernel).look(path, 0, &s) == nil && s.unique
}

// ScratchPath is where a read-only bind at target is prepared on an old kernel.
func ScratchPath(target string) string { return scratchPath(target) }
