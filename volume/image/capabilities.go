package image

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

type answers = map[capability.Feature]capability.Answer

// Capabilities says what this machine can do, and for which filesystem. Where a class names
// none and only one of them can grow while mounted, expand-online is unknown.
func (p *Plugin) Capabilities(context.Context) (*capability.Provisioner, error) {
	s := p.store.Load()
	if s == nil {
		return nil, errNoInit
	}
	// Asked afresh, so that tools installed meanwhile count.
	report := s.capabilities()
	if last := p.report.Load(); last != nil && maps.Equal(last.Features, report.Features) &&
		maps.EqualFunc(last.Filesystems, report.Filesystems, maps.Equal) {
		return last, nil
	}
	p.report.Store(report)
	return report, nil
}

func (s *store) capabilities() *capability.Provisioner {
	report := &capability.Provisioner{Name: Name, Features: answers{}, CheckParameters: checkParameters}
	if s.noDisks != nil {
		for _, f := range capability.Features() {
			report.Features[f] = answer(s.noDisks, "")
		}
		return report
	}
	report.Features = answers{
		capability.Clone:               answer(nil, "copies images"),
		capability.Block:               answer(nil, "hands out loop devices"),
		capability.ExpandOnline:        answer(nil, "can grow mounted filesystems here"),
		volume.ReadOnlyMany.Feature():  answer(nil, "attaches images read-only"),
		volume.ReadWriteMany.Feature(): {Verdict: capability.No, Reason: oneNode},
	}
	report.Filesystems = map[string]answers{
		capability.OtherFilesystems: {capability.Create: {Verdict: capability.No, Reason: Name + " makes only xfs and ext4: name one of those as the filesystem type, or none"}},
	}
	if err := s.disks.CanFormat(ext4); err != nil {
		report.Features[capability.Create] = capability.Answer{
			Verdict: capability.Unknown,
			Reason:  fmt.Sprintf("block volumes can be made, but not every filesystem can, so name one in the class: %v", err),
		}
	}
	for _, fsType := range []string{xfs, ext4} {
		format := s.disks.CanFormat(fsType)
		grow := cmp.Or(format, s.disks.CanGrowMounted(fsType))
		report.Filesystems[fsType] = answers{
			capability.Create:       answer(format, "can make "+fsType+" here"),
			capability.ExpandOnline: answer(grow, "can grow mounted "+fsType+" here"),
		}
		if grow != nil {
			report.Features[capability.ExpandOnline] = capability.Answer{
				Verdict: capability.Unknown,
				Reason:  fmt.Sprintf("block volumes grow in use, but not every filesystem does, so name one in the class: %v", grow),
			}
		}
	}
	return report
}

func checkParameters(parameters map[string]string) error {
	_, err := parseClass("", parameters)
	return err
}

func answer(whyNot error, why string) capability.Answer {
	if whyNot != nil {
		return capability.Answer{Verdict: capability.No, Reason: whyNot.Error()}
	}
	return capability.Answer{Verdict: capability.Yes, Reason: Name + " " + why}
}
