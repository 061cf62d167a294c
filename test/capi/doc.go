// Package capi tests the controller against a real kube-apiserver and Cluster API's real managers. Each test has a
// namespace, and its own worker and controller processes.
package capi
