package csiserve

import (
	"context"
	"log/slog"
	"path"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// effect is what a call does, which decides what its failure may claim.
type effect int

const (
	looks   effect = iota // or grows, which nobody undoes
	makes                 // so that a failure may owe an inverse
	removes               // so that "not found" may pass for success
)

// rule is what is checked before a call's handler runs.
type rule struct {
	// feature being offered proves that the plugin has the interface that the handler asserts.
	feature  capability.Feature
	effect   effect
	required string
}

var rules = map[string]rule{
	"CreateVolume":               {capability.Create, makes, "name volume_capabilities"},
	"DeleteVolume":               {capability.Create, removes, "volume_id"},
	"ControllerPublishVolume":    {capability.Attach, makes, "volume_id node_id volume_capability"},
	"ControllerUnpublishVolume":  {capability.Attach, removes, "volume_id"},
	"ValidateVolumeCapabilities": {"", looks, "volume_id volume_capabilities"},
	"ListVolumes":                {capability.List, looks, ""},
	"GetCapacity":                {capability.Capacity, looks, ""},
	"ControllerExpandVolume":     {capability.Expand, looks, "volume_id capacity_range"},
	"ControllerModifyVolume":     {capability.Modify, looks, "volume_id mutable_parameters"},
	"CreateSnapshot":             {capability.Snapshot, makes, "name source_volume_id"},
	"DeleteSnapshot":             {capability.Snapshot, removes, "snapshot_id"},
	"ListSnapshots":              {capability.SnapshotList, looks, ""},
	"CreateVolumeGroupSnapshot":  {capability.GroupSnapshot, makes, "name source_volume_ids"},
	"GetVolumeGroupSnapshot":     {capability.GroupSnapshot, looks, "group_snapshot_id"},
	"DeleteVolumeGroupSnapshot":  {capability.GroupSnapshot, removes, "group_snapshot_id"},
	"NodeStageVolume":            {capability.Stage, makes, "volume_id staging_target_path volume_capability"},
	"NodeUnstageVolume":          {capability.Stage, removes, "volume_id staging_target_path"},
	"NodePublishVolume":          {"", makes, "volume_id target_path volume_capability"},
	"NodeUnpublishVolume":        {"", removes, "volume_id target_path"},
	"NodeExpandVolume":           {capability.Expand, looks, "volume_id volume_path"},
	"NodeGetVolumeStats":         {capability.Stats, looks, "volume_id volume_path"},
	"NodeGetVolumeHealth":        {capability.Health, looks, "volume_id"},
}

// intercept checks each call, and turns its error into a status that repeats nothing private.
func (s *server) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	method, message := path.Base(info.FullMethod), req.(proto.Message).ProtoReflect()
	rule, log := rules[method], s.Host.Log().With(slog.String("method", method))
	var hide scrub.List
	if err = s.check(ctx, rule, message); err == nil {
		if r, ok := req.(interface{ GetVolumeId() string }); ok {
			log = log.With(slog.String("handle", r.GetVolumeId()))
		}
		s.private(&hide, message)
		reply, err = handler(ctx, req)
	}
	if err == nil {
		log.Debug("served")
		s.conform(ctx, reply.(proto.Message).ProtoReflect())
		return reply, nil
	}
	code, text := codeOf(err, rule.effect), hide.Text(err.Error())
	if st, ok := err.(interface{ GRPCStatus() *status.Status }); ok { // a handler's own choice, so never wrapped
		code, text = st.GRPCStatus().Code(), hide.Text(st.GRPCStatus().Message())
	}
	log.Warn("failed", slog.String("code", code.String()), slog.String("error", text))
	return nil, status.Error(code, strings.ToValidUTF8(text, "?"))
}

func (s *server) check(ctx context.Context, rule rule, m protoreflect.Message) error {
	if rule.feature != "" {
		if err := s.require(ctx, rule.feature, codes.Unimplemented); err != nil {
			return err
		}
	}
	for name := range strings.FieldsSeq(rule.required) {
		if !m.Has(m.Descriptor().Fields().ByName(protoreflect.Name(name))) {
			return verdict.Invalidf("%s is required", name)
		}
	}
	return walk(m, func(field string, texts map[string]string) error {
		limit, size := volume.MaxMapSize, 0
		if _, single := texts[""]; single && len(texts) == 1 {
			limit = volume.MaxHandleSize
		}
		for k, v := range texts {
			if size += len(k) + len(v); size > limit {
				return verdict.Invalidf("the limit for %s is %d bytes", field, limit)
			}
			if field != "secrets" && strings.ContainsRune(k+v, 0) {
				return verdict.Invalidf("%s must not hold NUL", field)
			}
		}
		return nil
	})
}

// conform clears what CSI forbids in any reply: a negative figure, and a topology that is not advertised.
func (s *server) conform(ctx context.Context, m protoreflect.Message) {
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.Kind() == protoreflect.Int64Kind && v.Int() < 0,
			f.Name() == "accessible_topology" && status.Code(s.require(ctx, capability.Topology, codes.Unimplemented)) == codes.Unimplemented:
			m.Clear(f)
		case f.Message() == nil || f.IsMap() || f.Name() == "creation_time": // whose seconds may be negative
		case f.IsList():
			for i := range v.List().Len() {
				s.conform(ctx, v.List().Get(i).Message())
			}
		default:
			s.conform(ctx, v.Message())
		}
		return true
	})
}

// walk visits all the text in m: each map whole, and any other string under the key "".
func walk(m protoreflect.Message, visit func(field string, texts map[string]string) error) (err error) {
	m.Range(func(f protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		one := func(v protoreflect.Value) {
			if f.Kind() == protoreflect.MessageKind {
				err = walk(v.Message(), visit)
			} else if f.Kind() == protoreflect.StringKind {
				err = visit(string(f.Name()), map[string]string{"": v.String()})
			}
		}
		switch {
		case f.IsMap():
			texts := map[string]string{}
			value.Map().Range(func(k protoreflect.MapKey, v protoreflect.Value) bool {
				texts[k.String()] = v.String()
				return true
			})
			err = visit(string(f.Name()), texts)
		case f.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				one(value.List().Get(i))
			}
		default:
			one(value)
		}
		return err == nil
	})
	return err
}

// private lists what the plugin may echo: from the request, and from the records of its volumes.
func (s *server) private(hide *scrub.List, m protoreflect.Message) {
	_ = walk(m, func(field string, texts map[string]string) error {
		switch field {
		case "secrets":
			hide.Secrets(texts)
		case "volume_context", "publish_context", "parameters", "mutable_parameters":
			hide.Values(texts)
		case "mount_flags":
			hide.Options([]string{texts[""]})
		case "volume_id", "source_volume_id", "source_volume_ids":
			for _, r := range s.records(texts[""]) {
				hide.Values(r.Spec.Attributes)
				hide.Values(r.Attachment.PublishContext)
				hide.Options(r.Spec.MountOptions)
			}
		}
		tokens, _ := parseTokens(texts[wire.KeyTokens]) // bad ones never reach the plugin
		for _, token := range tokens {
			hide.Secrets(map[string]string{"": token.Value})
		}
		return nil
	})
}

// scrubbed is for a plugin's words in a reply that is no error.
func (s *server) scrubbed(req proto.Message, text string) string {
	var hide scrub.List
	s.private(&hide, req.ProtoReflect())
	return strings.ToValidUTF8(hide.Text(text), "?")
}
