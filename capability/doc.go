// Package capability tells what a storage class can do before anything is tried.
//
// What a class can do is what its driver offers, narrowed by the class's policy. A [Catalog] joins the two:
// it holds the [Classes], and asks a [Source], such as a plugin registry, for each driver's [Provisioner].
// [Catalog.Can] gives an [Answer] about one [Feature]: yes, no or unknown, with a reason that names what
// decided it and what would change it. [Answer.Err] turns the same answer into the guard of an operation.
//
// The first of these that has an answer decides:
//
//  1. The class's no. The driver is not asked, so this holds while it is down.
//  2. The driver's yes or no.
//  3. A hand-written entry in [Classes.Provisioners].
//
// Otherwise the answer is unknown. If the driver just has no way to say, the operation may go on and the driver
// has the last word. If it could not be asked, the answer is marked Unreachable and the operation fails for now.
//
// A feature never does better than one that it needs: [ExpandOnline] needs [Expand], and [Clone] and [Restore] need [Create].
//
// The package imports neither gRPC nor Kubernetes, and needs no manager.
package capability
