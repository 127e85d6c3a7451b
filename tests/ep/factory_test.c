// Loading, version negotiation, device discovery and unloading.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ep/host.h"

static const char* claimed_release;
static uint32_t asked_version;

static const char* ORT_API_CALL get_claimed_release(void) {
  return claimed_release;
}

static const OrtApi* ORT_API_CALL get_api(uint32_t version) {
  asked_version = version;
  return ort;
}

// As ONNX Runtime `release` would.
static OrtStatus* create_factory(const char* release, OrtEpFactory** out_factory) {
  static const OrtApiBase base = {get_api, get_claimed_release};
  CreateEpApiFactoriesFn create = dlsym(host.library, "CreateEpFactories");
  size_t count = 0;
  claimed_release = release;
  OrtStatus* status = create("any", &base, NULL, out_factory, 1, &count);
  assert_int_equal(count, !status);
  return status;
}

static void release_factory(OrtEpFactory* factory) {
  ReleaseEpApiFactoryFn release = dlsym(host.library, "ReleaseEpFactory");
  assert_null(release(factory));
}

static void the_older_of_runtime_and_headers_is_used(void** state) {
  (void)state;
  const struct {
    const char* release;
    uint32_t version;
  } rows[] = {
      {"1.24.2", 24}, {"1.25.0-dev", 25}, {"1.999.0", ORT_API_VERSION}, {"2.0.0", ORT_API_VERSION}};
  OrtEpFactory* factory = NULL;
  for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); ++i) {
    expect_success(create_factory(rows[i].release, &factory), rows[i].release);
    assert_int_equal(asked_version, rows[i].version);
    assert_int_equal(factory->ort_version_supported, rows[i].version);
    release_factory(factory);
  }
  expect_error(create_factory("1.23.2", &factory), "needs ONNX Runtime 1.24 or newer");
}

// The caller releases the result. Devices after the first are released here.
static OrtEpDevice* first_device(OrtEpFactory* factory, const OrtHardwareDevice* hardware) {
  OrtEpDevice* devices[8];
  size_t count = 0;
  expect_success(
      factory->GetSupportedDevices(factory, &hardware, hardware != NULL, devices, 8, &count),
      "GetSupportedDevices");
  assert_true(count > 0);
  while (count > 1) ort->GetEpApi()->ReleaseEpDevice(devices[--count]);
  return devices[0];
}

static void a_gpu_is_offered_whether_or_not_the_hardware_list_has_it(void** state) {
  (void)state;
  const OrtEpApi* ep_api = ort->GetEpApi();
  OrtEpFactory* factory = NULL;
  OrtKeyValuePairs* metadata = NULL;
  ort->CreateKeyValuePairs(&metadata);
  expect_success(create_factory("1.24.0", &factory), "factory");
  OrtEpDevice* device = first_device(factory, NULL);
  assert_int_equal(ort->HardwareDevice_Type(ort->EpDevice_Device(device)),
                   OrtHardwareDeviceType_GPU);
  ort->AddKeyValuePair(metadata, "pci_bus_id",
                       ort->GetKeyValue(ort->EpDevice_EpMetadata(device), "pci_address"));
  ep_api->ReleaseEpDevice(device);
  release_factory(factory);

  OrtHardwareDevice* listed = NULL;
  expect_success(
      ep_api->CreateHardwareDevice(OrtHardwareDeviceType_GPU, 1, 2, "listed", metadata, &listed),
      "hardware");
  expect_success(create_factory("1.24.0", &factory), "factory");
  device = first_device(factory, listed);
  assert_ptr_equal(ort->EpDevice_Device(device), listed);
  ep_api->ReleaseEpDevice(device);
  release_factory(factory);
  ep_api->ReleaseHardwareDevice(listed);
  ort->ReleaseKeyValuePairs(metadata);
}

static void registering_creates_no_context(void** state) {
  (void)state;
  fake_gpu_usage_t usage;
  host.fake->get_usage(&usage);
  assert_int_equal(usage.contexts + usage.streams + usage.allocations, 0);
}

static void the_variable_picks_one_device(void** state) {
  (void)state;
  setenv("BROLLY_DEVICE_ID", "99", 1);
  expect_error(ort->RegisterExecutionProviderLibrary(host.env, OWN_NAME, host.library_path),
               "no usable device has that id");
  const char* id = host.fake ? "1" : "0";
  setenv("BROLLY_DEVICE_ID", id, 1);
  host_register(OWN_NAME);
  unsetenv("BROLLY_DEVICE_ID");
  assert_int_equal(host.device_count, 1);
  assert_string_equal(ort->GetKeyValue(ort->EpDevice_EpMetadata(host.devices[0]), "device_id"), id);
}

static void run_once(OrtSession* session, int64_t id) {
  char counter[16];
  snprintf(counter, sizeof(counter), "runs.%s", host.backend);
  uint64_t before = read_counter(counter);
  OrtValue* ids = create_ids(PAGEABLE, id);
  OrtValue* rows = NULL;
  expect_success(run_lookup(session, NULL, ids, &rows), "run");
  expect_row(rows, id);
  assert_int_equal(read_counter(counter), before + 1);
  ort->ReleaseValue(rows);
  ort->ReleaseValue(ids);
}

static void a_session_outlives_its_registration(void** state) {
  (void)state;
  OrtSession* session = create_lookup_session();
  run_once(session, 1);
  host_unregister();
  ort->ReleaseSession(session);
}

static void name_delegates(void) {
  char list[4096];
  snprintf(list, sizeof(list), "missing=/none;other=%s", host.stand_in_path);
  setenv("BROLLY_DELEGATES", list, 1);
}

static void a_delegate_with_its_own_memory_makes_the_streams_and_importers(void** state) {
  (void)state;
  const char* backend = host.backend;
  name_delegates();
  setenv("STAND_IN_MEMORY", "own", 1);
  setenv("BROLLY_PROFILE", "other", 1);
  host.backend = "other";
  host_register(OWN_NAME);
  host.backend = backend;
  setenv("BROLLY_PROFILE", backend, 1);
  unsetenv("STAND_IN_MEMORY");
  unsetenv("BROLLY_DELEGATES");

  OrtSyncStream* stream = NULL;
  OrtExternalResourceImporter* importer = NULL;
  expect_error(ort->CreateSyncStreamForEpDevice(host.devices[0], NULL, &stream),
               "the stand-in was asked for a stream");
  expect_error(
      ort->GetInteropApi()->CreateExternalResourceImporterForDevice(host.devices[0], &importer),
      "the stand-in was asked for an importer");
}

// Each cycle loads one delegate and fails to load another. A second factory overlaps every other
// cycle, and a failed registration comes between cycles.
static void cycles_of_registration_leak_nothing(void** state) {
  const char* variable = getenv("EP_TEST_CYCLES");
  long cycles = variable ? strtol(variable, NULL, 10) : 10;
  name_delegates();
  for (long cycle = 0; cycle < cycles; ++cycle) {
    OrtEpFactory* overlapping = NULL;
    if (cycle % 2) {
      expect_success(create_factory("1.24.0", &overlapping), "factory");
      ort->GetEpApi()->ReleaseEpDevice(first_device(overlapping, NULL));
    }
    host_register(cycle % 3 ? OWN_NAME : AMD_NAME);
    OrtSession* session = create_lookup_session();
    run_once(session, cycle % TABLE_ROWS);
    ort->ReleaseSession(session);
    host_unregister();
    release_factory(overlapping);
    unregister(state);
    setenv("BROLLY_DEVICE_ID", "99", 1);
    expect_error(ort->RegisterExecutionProviderLibrary(host.env, OWN_NAME, host.library_path),
                 "BROLLY_DEVICE_ID");
    unsetenv("BROLLY_DEVICE_ID");
    assert_null(dlopen(host.stand_in_path, RTLD_NOW | RTLD_NOLOAD));
  }
  unsetenv("BROLLY_DELEGATES");
}

int run_factory_tests(void) {
  const struct CMUnitTest everywhere[] = {
      cmocka_unit_test(the_older_of_runtime_and_headers_is_used),
      cmocka_unit_test_teardown(the_variable_picks_one_device, unregister),
      cmocka_unit_test_setup_teardown(a_session_outlives_its_registration, register_as_brolly,
                                      unregister),
      cmocka_unit_test_teardown(a_delegate_with_its_own_memory_makes_the_streams_and_importers,
                                unregister),
      cmocka_unit_test_teardown(cycles_of_registration_leak_nothing, unregister),
  };
  const struct CMUnitTest on_a_gpu[] = {
      cmocka_unit_test(a_gpu_is_offered_whether_or_not_the_hardware_list_has_it),
  };
  const struct CMUnitTest on_a_fake[] = {
      cmocka_unit_test_setup_teardown(registering_creates_no_context, register_as_brolly,
                                      unregister),
  };
  int failures = cmocka_run_group_tests(everywhere, NULL, NULL);
  if (strcmp(host.backend, "cpu") != 0) failures += cmocka_run_group_tests(on_a_gpu, NULL, NULL);
  if (host.fake) failures += cmocka_run_group_tests(on_a_fake, NULL, NULL);
  return failures;
}
