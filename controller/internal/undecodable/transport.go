package undecodable

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// newHTTPClient returns a client for lists and watches whose answers have a placeholder for each undecodable object.
// It works on HTTP because controller-runtime lets nobody replace the decoder of a typed client.
func newHTTPClient(config *rest.Config, scheme *runtime.Scheme) (*http.Client, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{next: next, scheme: scheme} })
	return rest.HTTPClientFor(config)
}

type transport struct {
	next   http.RoundTripper
	scheme *runtime.Scheme
}

// RoundTrip rewrites only JSON, in which all custom resources travel. Built-in kinds come as protobuf, and the API
// server has already decoded them.
func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	isJSON := strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON)
	if response.StatusCode != http.StatusOK || !isJSON {
		return response, nil
	}
	rewrite := t.rewriteList
	if request.URL.Query().Get("watch") == "true" {
		rewrite = t.rewriteEvent
	}
	response.Body = &rewrittenBody{Closer: response.Body, source: json.NewDecoder(response.Body), rewrite: rewrite}
	response.ContentLength = -1
	response.Header.Del("Content-Length")
	return response, nil
}

// document is a list or a watch event, with its fields still encoded.
type document map[string]json.RawMessage

func (t transport) rewriteEvent(event document) (err error) {
	event["object"], err = replaceIfUndecodable(t.scheme, event["object"])
	return err
}

func (t transport) rewriteList(list document) (err error) {
	var items []json.RawMessage
	if err := json.Unmarshal(list["items"], &items); err != nil {
		return fmt.Errorf("reading a list's items: %w", err)
	}
	for i := range items {
		items[i], err = replaceIfUndecodable(t.scheme, items[i])
		if err != nil {
			return err
		}
	}
	list["items"], err = json.Marshal(items)
	return err
}

// rewrittenBody rewrites a stream of JSON documents one at a time, so that a watch event waits for no later one.
type rewrittenBody struct {
	io.Closer
	source  *json.Decoder
	rewrite func(document) error
	pending bytes.Buffer
}

func (b *rewrittenBody) Read(into []byte) (int, error) {
	if b.pending.Len() == 0 {
		var next document
		// This error is not wrapped, since client-go compares it with io.EOF.
		if err := b.source.Decode(&next); err != nil {
			return 0, err
		}
		if err := b.rewrite(next); err != nil {
			return 0, err
		}
		if err := json.NewEncoder(&b.pending).Encode(next); err != nil {
			return 0, err
		}
	}
	return b.pending.Read(into)
}
