//go:build !linux

package main

// suspendOnlyThawed has nothing to do, as only Linux freezes filesystems.
func suspendOnlyThawed() {}
