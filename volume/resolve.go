package volume

import "context"

// NameResolver is a plugin that can give the id of a volume or snapshot from the name of its request. What an interrupted
// create has left is then deleted by that id. Otherwise the create is repeated to learn it, and with it any copy.
type NameResolver interface {
	VolumePlugin
	// ResolveName returns the handle or snapshot ID whose delete removes all that the create has made, finished or not. It changes nothing.
	// It may give ErrNotFound if nothing of that name exists or is being made, and errors.ErrUnsupported if there is no telling.
	ResolveName(ctx context.Context, req ResolveNameRequest) (string, error)
}

// ResolveNameRequest is the input of ResolveName.
type ResolveNameRequest struct {
	// Name is that of a CreateVolumeRequest or, if Snapshot is set, of a CreateSnapshotRequest.
	Name     string
	Snapshot bool
	// Parameters and Secret are those of that request.
	Parameters map[string]string
	Secret     Secret
}
