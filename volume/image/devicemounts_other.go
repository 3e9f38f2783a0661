//go:build !linux

package image

func deviceNumber(string) uint64 { return 0 }
