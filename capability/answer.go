package capability

// Feature is something that storage may be able to do.
type Feature string

// The features. Each access mode is one too: see AccessMode.Feature.
const (
	Create        Feature = "create"         // create and delete volumes
	Attach        Feature = "attach"         // volumes are attached to a node before use
	Stage         Feature = "stage"          // volumes are staged once per node
	List          Feature = "list"           // list the driver's volumes
	Capacity      Feature = "capacity"       // tell the free capacity
	Clone         Feature = "clone"          // create a volume from another
	Stats         Feature = "stats"          // tell how full a volume is
	Health        Feature = "health"         // tell whether a volume is well
	Expand        Feature = "expand"         // grow a volume
	ExpandOnline  Feature = "expand-online"  // grow a volume that is in use
	Modify        Feature = "modify"         // change a volume's mutable parameters
	Snapshot      Feature = "snapshot"       // create and delete snapshots
	Restore       Feature = "restore"        // create a volume from a snapshot
	SnapshotList  Feature = "snapshot-list"  // list the driver's snapshots
	GroupSnapshot Feature = "group-snapshot" // snapshot several volumes at one instant
	Topology      Feature = "topology"       // volumes are reachable from some nodes only
	Block         Feature = "block"          // raw block volumes
)

// Feature returns the feature of supporting the mode. Its name is the mode's.
func (m AccessMode) Feature() Feature { return Feature(m.String()) }

// Verdict is yes, no or unknown.
type Verdict string

// The verdicts.
const (
	Yes     Verdict = "yes"
	No      Verdict = "no"
	Unknown Verdict = "unknown"
)

// Answer is a verdict with its reason.
type Answer struct {
	Verdict Verdict `json:"answer"`
	// Reason names what decided it and, unless the verdict is Yes, what would change it.
	Reason string `json:"reason"`
	// Unreachable marks an Unknown that is due to a driver which could not be asked.
	// It fails an operation for now, whereas any other Unknown lets the call through.
	Unreachable bool `json:"unreachable,omitempty"`

	cause error // of a No that is CheckParameters' error
}

// String returns the verdict and the reason.
func (a Answer) String() string { return string(a.Verdict) + ": " + a.Reason }

// OtherFilesystems is the key in Provisioner.Filesystems for the types that it does not list.
const OtherFilesystems = "*"

// Provisioner is what a driver offers, before any class narrows it. Once shared, it must not be changed.
type Provisioner struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// Features has the driver's answers. A missing one is Unknown.
	Features map[Feature]Answer `json:"features"`
	// Filesystems replaces answers for the classes that name a filesystem type. The entry
	// OtherFilesystems serves for every type that has none of its own.
	Filesystems map[string]map[Feature]Answer `json:"filesystems,omitempty"`
	// CheckParameters, if set, is given the parameters that a class would send, and must neither change them nor block.
	// Its error is the reason of a No to Create and Capacity, and so to Clone and Restore.
	CheckParameters func(parameters map[string]string) error `json:"-"`
}
