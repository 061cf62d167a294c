package userdata

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const (
	plain    = "#cloud-config\n"
	template = "## template: jinja\n#cloud-config\n"
	hook     = "#cloud-boothook\necho hook\n"
)

// kubeadmData has the layout of the data that Cluster API's kubeadm provider makes.
const kubeadmData = template + `
write_files:
-   path: /etc/kubernetes/pki/ca.key
    permissions: '0600'
    content: |
      SECRET
      hostname: not a key
-   path: /run/kubeadm/kubeadm-join-config.yaml
    content: |
      ---
      token: SECRET
      name: '{{ v1.local_hostname }}'
      {% raw %}${#list[@]} {{ .Go }}{% endraw %} and more
bootcmd:
  - "echo {{ v1.local_hostname }} >/run/name"
# token: SECRET
runcmd:
  - kubeadm join --token SECRET
hostname: {{ v1.local_hostname }}
fqdn: "{{ v1.local_hostname }}.example.com"
manage_etc_hosts: yes
users:
  - name: admin
    passwd: SECRET
`

const kubeadmRemainder = template + `bootcmd:
  - "echo {{ v1.local_hostname }} >/run/name"
hostname: {{ v1.local_hostname }}
fqdn: "{{ v1.local_hostname }}.example.com"
manage_etc_hosts: yes
`

func remainderOf(content string) (string, error) {
	remainder, err := Remainder(backend.Data{Content: []byte(content), Format: backend.CloudConfig})
	return string(remainder), err
}

// message joins parts, each of which has its headers, into a MIME message.
func message(boundary string, parts ...string) string {
	separator := "\n--" + boundary
	return "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=" + boundary + "\n" +
		separator + "\n" + strings.Join(parts, separator+"\n") + separator + "--\n"
}

func zipped(t *testing.T, text string) []byte {
	t.Helper()
	data, err := Gzip([]byte(text))
	require.NoError(t, err)
	return data
}

func TestOnlyWhatIsReadAtEveryBootRemains(t *testing.T) {
	const loop = "bootcmd:\n{% for n in [1, 2] %}\n  - echo {{ n }}\n{% endfor %}\n"
	for name, c := range map[string]struct{ data, want string }{
		"Cluster API's data": {kubeadmData, kubeadmRemainder},
		"an unquoted expression": {
			template + "runcmd: [SECRET]\nfqdn: {{ ds.meta_data.hostname }}.lab",
			template + "fqdn: {{ ds.meta_data.hostname }}.lab",
		},
		"a loop within a key":     {template + loop + "runcmd: [SECRET]\n", template + loop},
		"nothing for later boots": {template + "runcmd: [SECRET]\n", ""},
		"only a comment":          {plain + "# SECRET\n", ""},
		"an empty document":       {plain + "---\n", ""},
		"a list without indent":   {plain + "---\nbootcmd:\n- a\nruncmd:\n- SECRET\n", plain + "bootcmd:\n- a\n"},
		"quoted keys and CRLF":    {"#cloud-config\r\n\"fqdn\": a.b\r\n\"runcmd\": [SECRET]\r\n", plain + "\"fqdn\": a.b\r\n"},
		"JSON":                    {plain + `{"runcmd": ["SECRET"], "fqdn": "a.b"}`, plain + "\"fqdn\": \"a.b\"\n"},
		"a key inside a string":   {plain + "runcmd: [\"a\nbootcmd: SECRET\"]\n", ""},
		"an alias that is kept":   {plain + "hostname: &n a\nruncmd: [SECRET]\nfqdn: *n\n", plain + "hostname: &n a\nfqdn: *n\n"},
		"a module list":           {plain + "cloud_final_modules: [a]\nruncmd: [SECRET]\n", plain + "cloud_final_modules: [a]\n"},
		"no header":               {"[settings]\nSECRET\n", ""},
		"a script":                {"#!/bin/sh\necho SECRET\n", ""},
		"a script template":       {"## template: jinja\n#!/bin/sh\necho SECRET\n", ""},
		"a boothook":              {hook, hook},
		"a message of one script": {message("b", "Content-Type: text/x-shellscript\n\necho SECRET"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := remainderOf(c.data)
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
		})
	}
}

func TestDataWithoutAFaithfulRemainderIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		data string
		want error
	}{
		"a template without a header": {message("b", "Content-Type: text/jinja2\n\n"+plain), errNoHeader},
		"an include":                  {"#include\nfile:///etc/more\n", errIndirect},
		"an archive":                  {"#cloud-config-archive\n- content: a\n", errIndirect},
		"a patch beside a config":     {message("b", "\n"+kubeadmData, "\n#cloud-config-jsonp\n[]"), errIndirect},
		"a part handler":              {message("b", "Content-Type: text/part-handler\n\npass"), errIndirect},
		"a message cut short":         {strings.TrimSuffix(message("b", "\n"+hook), "--b--\n"), errBadMIME},
		"damaged gzip":                {"\x1f\x8bx", errBadGzip},
		"invalid YAML":                {plain + "bootcmd: [a]\nruncmd: [\n", errBadYAML},
		"two documents":               {plain + "bootcmd: [a]\n---\nruncmd: [b]\n", errBadYAML},
		"an alias to an erased key":   {plain + "runcmd: &c [a]\nbootcmd: *c\n", errInseparable},
		"a merge key":                 {plain + "a: &c {fqdn: b}\n<<: *c\n", errInseparable},
		"a module at every boot":      {plain + "cloud_config_modules: [[runcmd, always]]\nruncmd: [a]\n", errAlways},
		"a variable":                  {template + "runcmd:\n{% set n = 1 %}\n- a\nfqdn: {{ n }}\n", errJinja},
		"a condition around a key":    {template + "runcmd: [a]\n{% if x %}\nfqdn: a\n{% endif %}\n", errJinja},
		"a raw block around a key":    {template + "{% raw %}\nfqdn: '{{ a }}'\n{% endraw %}\n", errJinja},
		"a computed key":              {template + "runcmd: [a]\n{{ 'fqdn' }}: a\n", errInseparable},
		"a tag that swallows the key": {template + "a: |\n  {% raw %}b{% endraw %}\nfqdn: c\n", errInseparable},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := remainderOf(c.data)
			assert.ErrorIs(t, err, c.want)
		})
	}
}

func TestIgnitionIsErasedAndOpaqueDataIsNotRead(t *testing.T) {
	remainder, err := Remainder(backend.Data{Content: []byte(`{"ignition": {}}`), Format: backend.Ignition})
	require.NoError(t, err)
	assert.Empty(t, remainder)

	_, err = Remainder(backend.Data{Content: []byte(kubeadmData), Format: backend.Opaque})
	assert.ErrorIs(t, err, errOpaque)
}

func TestGzippedDataLeavesAGzippedRemainder(t *testing.T) {
	remainder, err := remainderOf(string(zipped(t, kubeadmData)))
	require.NoError(t, err)
	text, err := Gunzip([]byte(remainder))
	require.NoError(t, err)
	assert.Equal(t, kubeadmRemainder, string(text))
}

func TestAPerBootScriptKeepsItsName(t *testing.T) {
	remainder, err := remainderOf(message("b", "\n#!/bin/sh\nSECRET", "Content-Type: text/x-shellscript-per-boot\n\necho again"))
	require.NoError(t, err)
	assert.Contains(t, remainder, "filename=part-002\r\nContent-Type: text/x-shellscript-per-boot\r\n\r\necho again\r\n")
	assert.NotContains(t, remainder, "SECRET")
}

func TestCloudInitReadsTheRemainderAsItReadTheData(t *testing.T) {
	const appends = "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()\n"
	const encoded = "Content-Transfer-Encoding: base64\n\n"
	compressed := base64.StdEncoding.EncodeToString(zipped(t, plain+"final_message: done\nruncmd: [SECRET]\n"))
	accented := base64.StdEncoding.EncodeToString([]byte(plain + "bootcmd: [écho]\nruncmd: [SECRET]\n"))
	data := message("outer",
		message("inner", "Content-Type: text/x-not-multipart\n\n"+kubeadmData, "\n#!/bin/sh\necho SECRET"),
		"Content-Type: application/x-gzip\n"+encoded+compressed,
		appends+"Content-Type: text/cloud-config\n"+encoded+accented,
		appends+"Content-Type: text/cloud-config\n\nbootcmd: [last]\nchpasswd: {list: SECRET}\n",
		"Content-Type: text/cloud-boothook\n\n"+hook,
	)
	remainder, err := remainderOf(data)
	require.NoError(t, err)
	before, after := guesttest.Read(t, []byte(data)), guesttest.Read(t, []byte(remainder))

	assert.JSONEq(t, `{
		"bootcmd": ["echo node-1 >/run/name", "écho", "last"], "final_message": "done",
		"hostname": "node-1", "fqdn": "node-1.example.com", "manage_etc_hosts": true
	}`, after.Config)
	var config map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(before.Config), &config))
	maps.DeleteFunc(config, func(key string, _ json.RawMessage) bool { return !isReadAtEveryBoot(key) })
	want, err := json.Marshal(config)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), after.Config)

	assert.Len(t, after.Boothooks, 1)
	assert.Equal(t, before.Boothooks, after.Boothooks)
	assert.Empty(t, after.Scripts)
}

func FuzzRemainder(f *testing.F) {
	f.Add(kubeadmData)
	f.Add(message("b", "\n"+kubeadmData, "\n"+hook))
	f.Fuzz(func(t *testing.T, data string) {
		remainder, err := remainderOf(data)
		if err != nil {
			assert.Empty(t, remainder)
		}
	})
}
