# Every field of a virtualMachineTemplate that Lathe knows, and what a tenant can reach with it. A field that is not
# here is unknown. A test compares this file with the types of KubeVirt and CDI.
#
#   ok            It reaches nothing outside the machine.
#   fields        It reaches the host, the network or the scheduler, and its path must be in allow.fields.
#   claim         It names a claim or data volume, which must be in allow.volumes.
#   snapshot      It names a volume snapshot, which must be in allow.volumes.
#   source        It names an object of the `kind` beside it, which must be in allow.volumes.
#   resources     Its keys are resources. Those that are devices must be in allow.devices.
#   anything else It names what the list of that name must have. For labels and annotations, that is their keys.
apiVersion: ok
kind: ok
metadata: {labels: labels, annotations: annotations}
spec:
  running: ok
  runStrategy: ok
  updateVolumesStrategy: ok
  instancetype: &preset {name: instanceTypes, kind: ok, revisionName: fields, inferFromVolume: fields, inferFromVolumeFailurePolicy: ok}
  preference: *preset
  dataVolumeTemplates:
    apiVersion: ok
    kind: ok
    metadata: &metadata {name: ok, namespace: ok, creationTimestamp: ok, labels: labels, annotations: annotations}
    status: {}
    spec:
      contentType: ok
      preallocation: ok
      checkpoints: {previous: ok, current: ok}
      finalCheckpoint: ok
      priorityClassName: priorityClasses
      serviceAccountName: serviceAccounts
      sourceRef: {kind: ok, namespace: ok, name: source}
      source:
        blank: {}
        upload: {}
        pvc: {namespace: ok, name: claim}
        snapshot: {namespace: ok, name: snapshot}
        http: {url: templates, secretRef: secrets, certConfigMap: configMaps, extraHeaders: fields, secretExtraHeaders: secrets}
        s3: {url: templates, secretRef: secrets, certConfigMap: configMaps}
        gcs: {url: templates, secretRef: secrets}
        registry:
          {url: templates, imageStream: templates, pullMethod: ok, secretRef: secrets, certConfigMap: configMaps, platform: {architecture: ok}}
        imageio: {url: templates, diskId: ok, secretRef: secrets, certConfigMap: configMaps, insecureSkipVerify: ok}
        vddk: {url: templates, uuid: ok, backingFile: ok, thumbprint: ok, secretRef: secrets, initImageURL: templates, extraArgs: configMaps}
      storage: &storage
        accessModes: ok
        volumeMode: ok
        resources: {requests: resources, limits: resources}
        storageClassName: storage
        selector: fields
        volumeName: fields
        dataSource: {apiGroup: ok, kind: ok, name: source}
        dataSourceRef: {apiGroup: ok, kind: ok, namespace: ok, name: source}
      pvc: {<<: *storage, volumeAttributesClassName: storage}
  template:
    metadata: *metadata
    spec:
      architecture: ok
      evictionStrategy: ok
      startStrategy: ok
      terminationGracePeriodSeconds: ok
      # Lathe refuses a host name for every caller.
      hostname: ok
      subdomain: fields
      dnsPolicy: ok
      dnsConfig: fields
      nodeSelector: fields
      affinity: fields
      tolerations: fields
      topologySpreadConstraints: fields
      schedulerName: fields
      priorityClassName: priorityClasses
      serviceAccountName: serviceAccounts
      resourceClaims: {name: ok, resourceClaimName: devices, resourceClaimTemplateName: devices}
      livenessProbe: &probe
        exec: {command: ok}
        guestAgentPing: {}
        httpGet: {host: fields, port: ok, path: ok, scheme: ok, httpHeaders: {name: ok, value: ok}}
        tcpSocket: {host: fields, port: ok}
        initialDelaySeconds: ok
        timeoutSeconds: ok
        periodSeconds: ok
        successThreshold: ok
        failureThreshold: ok
      readinessProbe: *probe
      networks:
        name: ok
        pod: {vmNetworkCIDR: ok, vmIPv6NetworkCIDR: ok}
        multus: {networkName: networks, default: ok}
        resourceClaim: fields
      accessCredentials:
        sshPublicKey:
          source: {secret: {secretName: secrets}}
          propagationMethod: {configDrive: {}, noCloud: {}, qemuGuestAgent: {users: ok}}
        userPassword:
          source: {secret: {secretName: secrets}}
          propagationMethod: {qemuGuestAgent: {}}
      utilityVolumes: {name: ok, type: ok, claimName: claim, readOnly: ok}
      volumes:
        name: ok
        containerDisk: {image: templates, imagePullSecret: secrets, imagePullPolicy: ok, path: ok}
        emptyDisk: {capacity: ok}
        dataVolume: {name: claim, hotpluggable: ok}
        persistentVolumeClaim: &claim {claimName: claim, readOnly: ok, hotpluggable: ok}
        memoryDump: *claim
        ephemeral: {persistentVolumeClaim: {claimName: claim, readOnly: ok}}
        secret: {secretName: secrets, optional: ok, volumeLabel: ok}
        configMap: {name: configMaps, optional: ok, volumeLabel: ok}
        sysprep: {secret: {name: secrets}, configMap: {name: configMaps}}
        serviceAccount: {serviceAccountName: serviceAccounts}
        downwardAPI:
          volumeLabel: ok
          fields:
            path: ok
            mode: ok
            fieldRef: {apiVersion: ok, fieldPath: ok}
            resourceFieldRef: {containerName: ok, resource: ok, divisor: ok}
        hostDisk: fields
        downwardMetrics: fields
        containerPath: fields
        # Lathe refuses these two for every caller, since it adds the cloud-init volume itself.
        cloudInitNoCloud: fields
        cloudInitConfigDrive: fields
      domain:
        resources: {requests: resources, limits: resources, overcommitGuestOverhead: ok}
        cpu:
          cores: ok
          sockets: ok
          maxSockets: ok
          threads: ok
          model: ok
          features: {name: ok, policy: ok}
          dedicatedCpuPlacement: ok
          isolateEmulatorThread: ok
          numa: {guestMappingPassthrough: {}}
          realtime: fields
        memory: {guest: ok, maxGuest: ok, hugepages: {pageSize: ok}, reservedOverhead: fields}
        machine: {type: ok}
        chassis: {manufacturer: ok, version: ok, serial: ok, asset: ok, sku: ok}
        ioThreadsPolicy: ok
        ioThreads: {supplementalPoolThreadCount: ok}
        rebootPolicy: ok
        launchSecurity: fields
        firmware:
          uuid: ok
          serial: ok
          acpi: {slicNameRef: ok, msdmNameRef: ok}
          bootloader: {bios: {useSerial: ok}, efi: {secureBoot: ok, persistent: ok}}
          kernelBoot:
            kernelArgs: ok
            container: {image: templates, imagePullSecret: secrets, imagePullPolicy: ok, kernelPath: ok, initrdPath: ok}
        clock:
          utc: {offsetSeconds: ok}
          timezone: ok
          timer:
            hpet: {present: ok, tickPolicy: ok}
            pit: {present: ok, tickPolicy: ok}
            rtc: {present: ok, tickPolicy: ok, track: ok}
            kvm: {present: ok}
            hyperv: {present: ok}
        features:
          acpi: &feature {enabled: ok}
          apic: {enabled: ok, endOfInterrupt: ok}
          smm: *feature
          pvspinlock: *feature
          kvm: {hidden: ok}
          hypervPassthrough: *feature
          hyperv:
            relaxed: *feature
            vapic: *feature
            vpindex: *feature
            runtime: *feature
            synic: *feature
            reset: *feature
            frequencies: *feature
            reenlightenment: *feature
            ipi: *feature
            evmcs: *feature
            spinlocks: {enabled: ok, spinlocks: ok}
            synictimer: {enabled: ok, direct: *feature}
            vendorid: {enabled: ok, vendorid: ok}
            tlbflush: {enabled: ok, direct: *feature, extended: *feature}
        devices:
          useVirtioTransitional: ok
          disableHotplug: ok
          blockMultiQueue: ok
          networkInterfaceMultiqueue: ok
          logSerialConsole: ok
          autoattachPodInterface: ok
          autoattachGraphicsDevice: ok
          autoattachSerialConsole: ok
          autoattachMemBalloon: ok
          autoattachInputDevice: ok
          autoattachVSOCK: fields
          downwardMetrics: fields
          rng: {}
          clientPassthrough: {}
          inputs: {name: ok, type: ok, bus: ok}
          watchdog: {name: ok, i6300esb: {action: ok}, diag288: {action: ok}}
          panicDevices: {model: ok}
          filesystems: {name: ok, virtiofs: {}}
          sound: {name: ok, model: ok}
          tpm: {enabled: ok, persistent: ok}
          video: {type: ok}
          # claimName refers to one of the instance's resourceClaims, which are checked there.
          hostDevices: &device {name: ok, tag: ok, deviceName: devices, claimName: ok, requestName: ok}
          gpus: {<<: *device, virtualGPUOptions: {display: {enabled: ok, ramFB: *feature}}}
          disks:
            name: ok
            disk: {bus: ok, readonly: ok, pciAddress: ok}
            cdrom: {bus: ok, readonly: ok, tray: ok}
            lun: {bus: ok, readonly: ok, reservation: fields}
            bootOrder: ok
            serial: ok
            tag: ok
            cache: ok
            io: ok
            dedicatedIOThread: ok
            shareable: ok
            errorPolicy: ok
            changedBlockTracking: ok
            blockSize: {custom: {logical: ok, physical: ok, discardGranularity: ok}, matchVolume: *feature}
          interfaces:
            name: ok
            model: ok
            bridge: {}
            masquerade: {}
            sriov: {}
            slirp: {}
            macvtap: {}
            passt: {}
            passtBinding: {}
            binding: {name: networks}
            macAddress: fields
            ports: {name: ok, protocol: ok, port: ok}
            portRanges: {protocol: ok, start: ok, end: ok}
            bootOrder: ok
            pciAddress: ok
            acpiIndex: ok
            tag: ok
            state: ok
            dhcpOptions: {bootFileName: ok, tftpServerName: ok, ntpServers: ok, privateOptions: {option: ok, value: ok}}
