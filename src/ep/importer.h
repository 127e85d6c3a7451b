// ORT's importer of a renderer's memory and fences.
#ifndef BROLLY_EP_IMPORTER_H_
#define BROLLY_EP_IMPORTER_H_

#include "src/ep/factory.h"

// Gives NULL, which ORT takes for "no importer", if the device is a delegate's.
brolly_status_t brolly_importer_create(brolly_factory_t* factory, const OrtEpDevice* device,
                                       OrtExternalResourceImporterImpl** out_importer);

#endif  // BROLLY_EP_IMPORTER_H_
