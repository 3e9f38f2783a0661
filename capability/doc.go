// Package capability names what storage can do, starting with who may use a volume at once.
package capability
