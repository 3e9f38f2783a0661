// Package systemd tests the units in deploy/systemd in a lab guest, through restart, shutdown and reboot. See docs/lab.md.
package systemd
