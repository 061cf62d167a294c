package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestEachAlertLinksToWhatToDo(t *testing.T) {
	text, err := os.ReadFile("monitoring/alerts.yaml")
	require.NoError(t, err)
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(text, &file))
	require.NotEmpty(t, file.Groups)

	for _, group := range file.Groups {
		require.NotEmpty(t, group.Rules)
		for _, rule := range group.Rules {
			link, isOurs := strings.CutPrefix(rule.Annotations["runbook_url"], "https://github.com/cluster-api-lathe/lathe/blob/main/")
			require.True(t, isOurs, rule.Alert)
			path, anchor, _ := strings.Cut(link, "#")
			page, err := os.ReadFile("../" + path)
			require.NoError(t, err)
			assert.Equal(t, strings.ToLower(rule.Alert), anchor)
			assert.True(t, strings.Contains(string(page), "\n## "+rule.Alert+"\n"), "%s has no section for %s", path, rule.Alert)
		}
	}
}
