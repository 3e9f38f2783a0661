//go:build !unix

package csi

// Here a connection is known to be lost only once gRPC has read its end.

type fileID struct{}

func identify(string) fileID { return fileID{} }

func hungUp(uintptr) bool { return false }
