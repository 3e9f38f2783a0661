// Package manager gives volumes to workloads on one node, and takes them back.
//
// A holder is one workload's use of a volume under one name. [Manager.Acquire] adds a holder and
// returns the path to give the workload; [Manager.Release] removes it. Both may be repeated. The
// first holder of a volume has it attached and staged, each holder has it published, and the
// last to leave has it unstaged and detached.
//
// An agent calls [Manager.Prune] when it starts, to release what dead workloads held, and then
// [Manager.Run], which repairs and retries. [Manager.Create] and its kin provision volumes
// as [Config.Classes] allow.
//
// Three rules make that safe:
//
//   - The intent is on disk before any call, so after a crash the manager knows what it may owe.
//   - The kernel has the last word. Plugins are checked against it, and a step on record that it shows intact costs no call.
//   - Each volume has one lock. Calls on it go one at a time, and no other volume waits for them.
//
// A Manager is safe for concurrent use. One process owns a root at a time.
//
// To read the code, start with acquire.go and setup.go, with states.go beside them. docs/architecture.md is the guide.
package manager
