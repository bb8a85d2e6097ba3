version: v2
modules:
  - path: protos
lint:
  use: [STANDARD]
  # Methods share messages and return the resource itself, as in Google's API design guide.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
  ignore_only:
    # The folder decides the Python module, and these modules are private.
    PACKAGE_DIRECTORY_MATCH: [protos/agentengine/_internal]
    DIRECTORY_SAME_PACKAGE: [protos/agentengine/_internal]
breaking:
  use: [FILE]
  # The messages between the services are private.
  ignore: [protos/agentengine/_internal]
