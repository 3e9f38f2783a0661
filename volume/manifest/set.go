package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/volume"
)

// Set is what some manifests define. Its methods may be called concurrently, and its zero value is empty.
type Set struct {
	// Classes are in the order of the files.
	Classes capability.Classes
	// Secrets always have a namespace: "default" where the manifest gives none.
	Secrets volume.StaticSecrets
	// Drivers holds the CSIDriver objects by name.
	Drivers map[string]volume.DriverSettings

	volumes   map[string]persistentVolume
	unusable  map[string]error    // why a volume has no spec
	claims    map[string]claim    // by namespace/name
	namesakes map[string][]string // the claims that have a name
	reserved  map[string][]string // the volumes whose claimRef names a claim
	matches   map[string]match    // of the claims that nothing binds by name
}

func newSet() *Set {
	return &Set{
		Secrets: volume.StaticSecrets{}, Drivers: map[string]volume.DriverSettings{},
		volumes: map[string]persistentVolume{}, unusable: map[string]error{},
		claims: map[string]claim{}, namesakes: map[string][]string{}, reserved: map[string][]string{}, matches: map[string]match{},
	}
}

// Spec returns a new spec for a PersistentVolume or, failing that, for the volume of a bound claim.
// A claim is "namespace/name"; a name alone means the one in "default", else the only one of that name.
// The error wraps volume.ErrNotFound only if nothing has the name,
// and errors.ErrUnsupported for a volume type or a node affinity that volkit cannot serve.
func (s *Set) Spec(name string) (*volume.Spec, error) {
	if _, ok := s.volumes[name]; !ok {
		id, err := s.claimID(name)
		if err == nil {
			name, err = s.bound(id)
		}
		if err != nil {
			return nil, volume.Refuse(err)
		}
	}
	if err := s.unusable[name]; err != nil {
		return nil, volume.Refuse(err)
	}
	spec := s.volumes[name].spec.Clone()
	spec.Topology = topology(s.volumes[name].affinity)
	if err := spec.Validate(); err != nil {
		return nil, fmt.Errorf("PersistentVolume %q: %w", name, err)
	}
	return spec, nil
}

// VolumeNames lists, in order, the PersistentVolumes and the claims that are bound to one.
// A claim is "namespace/name", or its name alone where that finds it.
func (s *Set) VolumeNames() []string {
	names := slices.Collect(maps.Keys(s.volumes))
	for id := range s.claims {
		if _, err := s.bound(id); err == nil {
			names = append(names, s.shortName(id))
		}
	}
	slices.Sort(names)
	return names
}

// shortName leaves out a claim's namespace where its name alone finds it.
func (s *Set) shortName(id string) string {
	c := s.claims[id]
	_, taken := s.volumes[c.Name]
	if !taken && (c.Namespace == defaultNamespace || len(s.namesakes[c.Name]) == 1) {
		return c.Name
	}
	return id
}

func (s *Set) claimID(name string) (string, error) {
	for _, id := range []string{name, defaultNamespace + "/" + name} {
		if _, ok := s.claims[id]; ok {
			return id, nil
		}
	}
	switch ids := s.namesakes[name]; len(ids) {
	case 0:
		return "", s.notFound(name)
	case 1:
		return ids[0], nil
	default:
		return "", fmt.Errorf("%w: several namespaces have a claim %q: name one, such as %s", volume.ErrInvalid, name, strings.Join(ids[:2], " or "))
	}
}

// bound returns the name of a claim's volume.
func (s *Set) bound(id string) (string, error) {
	c := s.claims[id]
	// A different uid marks the volume of an earlier claim of the same name.
	foreign := func(name string) bool {
		pv := s.volumes[name]
		return pv.claim != "" && pv.claim != id || pv.claimUID != "" && c.uid != "" && pv.claimUID != c.uid
	}
	if c.Volume != "" {
		if _, ok := s.volumes[c.Volume]; !ok {
			return "", fmt.Errorf("%w: claim %q is bound to PersistentVolume %q, which the manifests lack: add it", volume.ErrInvalid, id, c.Volume)
		}
		if foreign(c.Volume) {
			return "", fmt.Errorf("%w: claim %q names PersistentVolume %q, whose claimRef is for another claim: mend either", volume.ErrConflict, id, c.Volume)
		}
		return c.Volume, nil
	}
	switch names := slices.DeleteFunc(slices.Clone(s.reserved[id]), foreign); len(names) {
	case 0:
		m := s.matches[id]
		if m.volume != "" {
			return m.volume, nil
		}
		if m.obstacle != "" {
			return "", fmt.Errorf("%w: claim %q is not bound, as %s: set its volumeName", volume.ErrInvalid, id, m.obstacle)
		}
		return "", fmt.Errorf("%w: claim %q is not bound: set its volumeName to a PersistentVolume, or create its volume", volume.ErrInvalid, id)
	case 1:
		return names[0], nil
	default:
		return "", fmt.Errorf("%w: PersistentVolumes %q and %q are both for claim %q: set its volumeName", volume.ErrConflict, names[0], names[1], id)
	}
}

func (s *Set) notFound(name string) error {
	err := fmt.Errorf("volume or claim %q: %w in the manifests", name, volume.ErrNotFound)
	if hint := suggest.Hint(name, s.VolumeNames(), ""); hint != "" {
		return fmt.Errorf("%w: %s", err, hint)
	}
	return err
}
