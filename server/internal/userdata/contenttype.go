package userdata

import "bytes"

// The content types that cloud-init gives to user data.
const (
	typeCloudConfig       = "text/cloud-config"
	typeJinja             = "text/jinja2"
	typeBoothook          = "text/cloud-boothook"
	typeScript            = "text/x-shellscript"
	typeScriptPerInstance = "text/x-shellscript-per-instance"
	typeScriptPerOnce     = "text/x-shellscript-per-once"
	typeInclude           = "text/x-include-url"
	typeIncludeOnce       = "text/x-include-once-url"
	typeArchive           = "text/cloud-config-archive"
	typeJSONPatch         = "text/cloud-config-jsonp"
	typePartHandler       = "text/part-handler"
)

// headers follows INCLUSION_TYPES_MAP in cloud-init's handlers/__init__.py. The first match wins, so a header is listed
// before any shorter one that is a prefix of it.
var headers = []struct{ prefix, contentType string }{
	{"#cloud-config-archive", typeArchive},
	{"#cloud-config-jsonp", typeJSONPatch},
	{"#cloud-config", typeCloudConfig},
	{"#cloud-boothook", typeBoothook},
	{"## template: jinja", typeJinja},
	{"#include-once", typeIncludeOnce},
	{"#include", typeInclude},
	{"#part-handler", typePartHandler},
	{"#!", typeScript},
}

// typeByHeader returns the content type that a document's first line declares, or "".
func typeByHeader(payload []byte) string {
	start := bytes.ToLower(bytes.TrimSpace(payload))
	for _, header := range headers {
		if bytes.HasPrefix(start, []byte(header.prefix)) {
			return header.contentType
		}
	}
	return ""
}
