package convert

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRoutes(t *testing.T) {
	const (
		wide     = "{to: 10.0.0.0/8, via: 192.0.2.1, metric: 5}"
		defaults = "template: t, cloneMode: LinkedIfPossible, cpus: 2, memoryMiB: 2048, shutdownTimeoutSeconds: 0"
	)
	result := mustConvert(t, vsphereTemplate(`network: {routes: [`+wide+`], devices: [
  {networkName: a, dhcp4: true, routes: [{to: default, via: 192.0.2.1, metric: 1}, {to: default, via: "fe80::1", metric: 1}]},
  {networkName: b, dhcp4: true, routes: [{to: 203.0.113.7, via: 192.0.2.1, metric: 1}, {to: "2001:db8::7", via: "fe80::1", metric: 1}]}]}`), Options{})
	assertSpecs(t, result, `{build: WithData, restartPolicy: UnlessStopped, vsphere: {`+defaults+`, interfaces: [
  {network: a, dhcp4: true, routes: [{to: 0.0.0.0/0, via: 192.0.2.1, metric: 1}, {to: "::/0", via: "fe80::1", metric: 1}, `+wide+`]},
  {network: b, dhcp4: true, routes: [{to: 203.0.113.7/32, via: 192.0.2.1, metric: 1}, {to: "2001:db8::7/128", via: "fe80::1", metric: 1}, `+wide+`]}]}}`)
	assert.Contains(t, fmt.Sprint(result.Notes), "network.routes: are copied to every interface")
}
