// Package archive turns a directory into a tar stream, a block device into a raw image, and either back.
// It knows nothing of volumes: give it the path that a holder was given. Package transfer does that for a node.
//
// [Write] and [WriteImage] make a stream, and [Compress] compresses one. [Open] takes any of those, or what
// GNU tar or podman wrote, and [Reader.Extract] puts it in place.
//
// # The format
//
// The stream is a POSIX (pax) tar archive, whose first entry "./" is the directory itself. It keeps numeric owners,
// modes, times to the nanosecond, symbolic and hard links, devices, pipes, extended attributes, and names of any bytes.
// ACLs are there both as attributes and in GNU tar's text form. A file with holes is in GNU's sparse format 1.0.
// Sockets are left out, as tar has no entry for them. Some entries have a comment of spaces,
// which keeps headers from the places at which an interrupted write can end.
//
// # What is refused
//
// Extract never follows a symbolic link, and refuses a name with "..", so no entry lands outside its directory.
// A leading "/" is dropped, as tar does. A stream that lacks tar's end marker is [ErrCut]. Directories
// may nest 1,000 deep. Memory does not grow with the data, but for the names of files that have several.
//
// The package needs Linux. Elsewhere its functions give errors.ErrUnsupported.
package archive
