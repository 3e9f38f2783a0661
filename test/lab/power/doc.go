// Package power cuts the power of a lab guest in the middle of each operation, and checks on the next boot
// that all that was acknowledged is whole, and that nothing half made passes as good. See docs/lab.md.
//
// One test binary plays both parts: TestPowerCuts on the host, and TestOneBoot in the guest.
package power
