package plan

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

var mirrorWithLogin = additions{spec: "registryMirrors: [{url: 'https://harbor', secretName: harbor}]"}

func mirrorLogin(password string) map[string]map[string][]byte {
	return map[string]map[string][]byte{"harbor": {"username": []byte("me"), "password": []byte(password)}}
}

func TestEachRegistryTriesItsMirrorsInOrder(t *testing.T) {
	files := contents(workerConfig(t, additions{spec: `registryMirrors:
  - {url: "https://harbor/hub/", registries: [docker.io]}
  - {url: "http://cache:5000"}
  - {url: "https://harbor/v2/k8s", registries: [registry.k8s.io, docker.io]}`}.render(t, "vsphere", nil)))

	for registry, want := range map[string][]string{
		"docker.io":       {"https://harbor/v2/hub", "http://cache:5000/v2", "https://harbor/v2/k8s"},
		"registry.k8s.io": {"http://cache:5000/v2", "https://harbor/v2/k8s"},
		"_default":        {"http://cache:5000/v2"},
		"harbor":          {"https://harbor/v2"},
	} {
		hosts := regexp.MustCompile(`https?://[^"]*`).FindAllString(files["/etc/containerd/certs.d/"+registry+"/hosts.toml"], -1)
		assert.Equal(t, want, hosts, registry)
	}
}

func TestAMirrorsPasswordIsOnlyInASecret(t *testing.T) {
	objects := mirrorWithLogin.render(t, "vsphere", mirrorLogin("hunter2\r\n"))

	secret := fromObject[corev1.Secret](t, objects.Find(Secret))
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("me:hunter2")), string(secret.Data["basic"]))
	assert.Contains(t, fmt.Sprint(workerConfig(t, objects).Files), secret.Name)

	// All else is the same without the Secret, so it has no trace of the password, and a new one rolls no machine.
	rest := slices.Delete(objects.All(), 1, 2)
	assert.Equal(t, mirrorWithLogin.render(t, "vsphere", nil).All(), rest)
}

func TestAMirrorsSecretIsChecked(t *testing.T) {
	findings := mirrorWithLogin.render(t, "vsphere", mirrorLogin("")).Findings
	require.Len(t, findings, 1)
	assert.Equal(t, "spec.registryMirrors[0].secretName", findings[0].Field)
	assert.Contains(t, findings[0].Message, "needs the key password")

	plan, err := example(t, "vsphere", "{name: vsphere}", "{secretName: harbor}\n  "+mirrorWithLogin.spec)
	require.NoError(t, err)
	findings = Render(plan, mirrorLogin("the site's")).Findings
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Message, "is a site's")
}
