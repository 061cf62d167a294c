package target

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/apimachinery/pkg/util/validation"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestASecretFillsASite(t *testing.T) {
	for _, c := range []struct{ site, data, want, complaint string }{
		{site: `{}`, data: "kubeconfig=text namespace=vms other=x", want: `{"kubevirt": {"kubeconfigData": "text", "namespace": "vms"}}`},
		{site: `{"oci": {"region": "own"}}`, data: "key=k\n region=theirs", want: `{"oci": {"key": "k", "region": "own"}}`},
		{site: `{"vsphere": {}}`, data: "password=p key=k insecure=true", want: `{"vsphere": {"password": "p"}}`},
		{site: `{}`, data: "password=p key=k", complaint: "do not tell which backend"},
		{site: `{}`, data: "password=\xff", complaint: `"password" is not text`},
		{site: `{"vsphere": {"newer": 1}}`, data: "password=p", complaint: `unknown field "newer"`},
	} {
		var site infrav1.Site
		require.NoError(t, json.Unmarshal([]byte(c.site), &site))
		data := map[string][]byte{}
		for pair := range strings.SplitSeq(c.data, " ") {
			key, value, _ := strings.Cut(pair, "=")
			data[key] = []byte(value)
		}
		if inline, _, err := Inline(site, "", data); c.complaint != "" {
			assert.ErrorContains(t, err, c.complaint)
		} else if assert.NoError(t, err) {
			assert.JSONEq(t, c.want, protojson.Format(inline))
		}
	}
}

func TestNamesAtASite(t *testing.T) {
	assert.Equal(t, "a-b", Name("a-b"))
	assert.Equal(t, "a-b-2e7336dc", Name("a.b"))
	long := strings.Repeat("a.", 126)
	assert.NotEqual(t, Name(long+"b"), Name(long+"c"))
	assert.Empty(t, validation.IsDNS1123Label(Name(long+"b")))
}
