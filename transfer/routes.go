package transfer

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
)

// Router returns the routes by which an agent serves Export and Import, for node.AgentConfig:
//
//	GET /v1/export?volume=NAME[&live=true]
//	PUT /v1/import?volume=NAME[&class=CLASS][&size=SIZE][&block=true][&label=KEY=VALUE]...
//
// The first answers with the stream. The second takes one, and answers with a Result.
func Router(client *node.Client) node.Router { return router{client} }

type router struct{ client *node.Client }

func (r router) Routes() map[string]func(http.ResponseWriter, *http.Request) error {
	return map[string]func(http.ResponseWriter, *http.Request) error{"GET /v1/export": r.export, "PUT /v1/import": r.importVolume}
}

// query refuses a key that it does not know, and a switch that is not "true" or "false".
func query(req *http.Request, keys ...string) (url.Values, error) {
	values, err := url.ParseQuery(req.URL.RawQuery)
	if err != nil || values.Get("volume") == "" {
		return nil, verdict.Invalidf("name the volume in the URL, as ?volume=NAME")
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		isSwitch := key == "live" || key == "block"
		switch {
		case !slices.Contains(keys, key):
			return nil, verdict.Invalidf("unknown key %.64q: there are %s", key, strings.Join(keys, ", "))
		case isSwitch && values.Get(key) != "true" && values.Get(key) != "false":
			return nil, verdict.Invalidf("%s must be true or false", key)
		}
	}
	return values, nil
}

func (r router) export(w http.ResponseWriter, req *http.Request) error {
	values, err := query(req, "volume", "live")
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	// Not Export: no write may outlive the handler, and the server ends a blocked one itself.
	request := ExportRequest{Volume: values.Get("volume"), Live: values.Get("live") == "true"}
	_, err = export(req.Context(), r.client, request, func(write func(io.Writer) error) error { return write(w) })
	return err
}

func parseLabels(texts []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, text := range texts {
		key, value, found := strings.Cut(text, "=")
		if !found || key == "" {
			return nil, verdict.Invalidf("write a label as label=KEY=VALUE, not %.64q", text)
		}
		labels[key] = value
	}
	return labels, nil
}

func (r router) importVolume(w http.ResponseWriter, req *http.Request) error {
	values, err := query(req, "volume", "class", "size", "block", "label")
	if err != nil {
		return err
	}
	request := ImportRequest{Volume: values.Get("volume"), Class: values.Get("class"), Block: values.Get("block") == "true"}
	if values.Has("size") {
		request.Size, err = quantity.Parse(values.Get("size"))
		if err != nil {
			return verdict.Invalidf("size: %v", err)
		}
	}
	request.Labels, err = parseLabels(values["label"])
	if err != nil {
		return err
	}
	result, err := Import(req.Context(), r.client, req.Body, request)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(result)
}
